"""Fronts, in the manner of the paper's Figure 1."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from aim_tune.report.chart import LOG_SPAN
from aim_tune.report.labels import place_labels
from aim_tune.report.verdict import setting_name
from aim_tune.report.views import score_interval, shown_score
from aim_tune.results.budget import COSTS
from aim_tune.results.choice import front_of
from aim_tune.results.result import Point, Result
from analytic.errors import InputError

# Okabe and Ito's palette, which colour-blind readers can tell apart. Each run has a marker of its own as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = "o^vP<>Xp"
_GREY = "#777777"
_MOST_NAMED = 12
_KEY_LINE_INCHES = 0.17

NamedPoint = tuple[str, float, float]


def draw_fronts(runs: Sequence[Result], axis: str | None = None, others: Sequence[NamedPoint] = ()) -> Figure:
    """One run in full detail, or several beside each other. `others` are published points of other methods.

    A setting's name is too long to stand beside its mark, so the mark gets a number and a key below gives the name.
    """
    if not 1 <= len(runs) <= len(COLOURS):
        raise InputError(f"One plot holds 1 to {len(COLOURS)} fronts, not {len(runs)}. Give fewer runs or devices.")
    axis, alone = axis or runs[0].axis, len(runs) == 1
    numbered = [(run, point) for run in runs for point in _worth_naming(run, axis, alone)]
    key = [line for number, (run, point) in enumerate(numbered, 1) for line in _key_lines(number, run, point)]
    labels = [*others, *((str(n), *_place(run, point, axis)) for n, (run, point) in enumerate(numbered, 1))]

    plot_inches, key_inches = 5.4 + 0.3 * (len(runs) - 1), 0.1 + _KEY_LINE_INCHES * len(key)
    figure = Figure(figsize=(9, plot_inches + key_inches), dpi=150, layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=(plot_inches, key_inches))
    above, below = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    below.text(0.06, 1, "\n".join(key), va="top", fontsize=8.5, linespacing=1.4, parse_math=False)
    axes = above.add_subplot()
    names = _names(runs)
    for run, name, colour, marker in zip(runs, names, COLOURS, MARKERS, strict=False):
        front = f"front ({run.trials[0].basis})"
        _draw_run(axes, run, axis, {"color": colour, "marker": marker}, front if alone else name, alone)
    if others:
        axes.plot(*[*zip(*others, strict=True)][1:], "X", color=COLOURS[3], label="other methods (published)")
    _frame(axes, runs, axis)
    # A legend lists a kind of mark once, in grey if several runs use it.
    keys = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    columns = 5 if len(keys) == 5 else 4
    if not alone:
        keys, columns = {name: keys[name] for name in names} | keys, 2 if max(map(len, names)) < 50 else 1
        shared = {"choice": {"marker": "*", "markersize": 12}, "unreduced": {"marker": "o", "fillstyle": "none"}}
        keys |= {name: Line2D([], [], color=_GREY, linestyle="", **style) for name, style in shared.items()}  # type: ignore[arg-type]
    legend = above.legend(keys.values(), keys, loc="outside lower center", ncols=columns, fontsize=8.5, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    with warnings.catch_warnings(action="ignore"):  # of glyphs in a name that the font lacks
        figure.draw_without_rendering()
    figure.set_layout_engine("none")
    marks = [(x, y) for line in axes.lines if line.get_gid() == "marked" for x, y in np.asarray(line.get_xydata())]
    place_labels(axes, labels, [*marks, *(label[1:] for label in others)])
    return figure


def render(figure: Figure, kind: str = "png") -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format=kind)
    return file.getvalue()


def _place(run: Result, point: Point, axis: str) -> tuple[float, float]:
    score = shown_score(run, point)
    return getattr(point, axis), np.nan if score is None else score


def _worth_naming(run: Result, axis: str, alone: bool) -> list[Point]:
    """Cheapest first: the choice, and for one run what was measured, the alternatives, and points along the front."""
    named = {point.config: point for point in run.trials if alone and (point.holdout or point.label)}
    named[run.chosen.config] = run.chosen
    if alone:
        front = [point for point in front_of(run.trials, axis) if point.config not in named]
        room = min(len(front), max(0, _MOST_NAMED - len(named)))
        named |= {front[place].config: front[place] for place in np.linspace(0, len(front) - 1, room, dtype=int)}
    named.pop(run.baseline.config, None)
    return sorted(named.values(), key=lambda point: getattr(point, axis))


def _key_lines(number: int, run: Result, point: Point) -> list[str]:
    text = f"{number}.  {setting_name(run, point)}"
    if point.config == run.chosen.config:
        text += " – the choice"
    return textwrap.wrap(text, 130, subsequent_indent="     ")


def _draw_run(axes: Any, run: Result, axis: str, look: dict[str, str], name: str, alone: bool) -> None:
    chosen, baseline, front, colour = run.chosen, run.baseline, front_of(run.trials, axis), look["color"]

    def xy(*points: Point) -> NDArray[np.float64]:
        return np.reshape([_place(run, point, axis) for point in points], (-1, 2)).T

    def mark(points: Sequence[Point], label: str, **style: Any) -> None:
        axes.plot(*xy(*points), **{"linestyle": ""} | style, label=label, gid="marked")

    dots = {"color": _GREY, "label": "other settings"} if alone else {"color": colour}
    axes.plot(*xy(*run.trials), ".", alpha=0.35, mew=0, **dots)
    mark(front, name, linestyle=":", **look)
    rivals = [point for point in run.trials if point.label and alone]
    if rivals:
        mark(rivals, "simple alternatives", marker="s", color=COLOURS[2], markersize=5)
    shown = [point for point in (run.trials if alone else [chosen, *front]) if point.config != baseline.config]
    if confirmed := [point for point in shown if run.change(point)]:
        x, y = xy(*confirmed)
        bars = np.abs(np.array([score_interval(run, point) for point in confirmed]).T - y)
        style = {"fmt": "D", "color": COLOURS[4] if alone else colour, "markersize": 5, "elinewidth": 1, "zorder": 3}
        axes.errorbar(x, y, bars, **style, label="measured, with 95% interval").lines[0].set_gid("marked")
    if alone:
        mark([baseline], "unreduced", marker="o", color=_GREY, markersize=10)
    else:
        mark([baseline], "", marker="o", color=colour, markersize=12, fillstyle="none")
    accent = COLOURS[1] if alone else colour
    if not run.nothing_fits:
        star = {"marker": "*", "color": accent, "markersize": 17, "mec": "white", "mew": 0.6, "zorder": 4}
        mark([chosen], "choice" if alone else "", **star)
    limit = run.costing.limits(run.budget).get(axis)
    if limit is not None and limit < 3 * getattr(baseline, axis):
        axes.axvline(limit, color=accent, linestyle="--", linewidth=1, label="budget")


def _frame(axes: Any, runs: Sequence[Result], axis: str) -> None:
    name, unit = COSTS[axis]
    devices = {run.costing.deployment.device.name for run in runs}
    place = f" for {devices.pop()}" if len(devices) == 1 and axis != "llm_tflops" else ""
    measures = dict.fromkeys(f"{run.data} score" if run.evidence == "published" else run.measure for run in runs)
    axes.set_xlabel(f"{_capital(name)}, {unit} (predicted{place})", parse_math=False)
    axes.set_ylabel(_capital(" or ".join(measures)), parse_math=False)
    if len(subjects := {_subject(run) for run in runs}) == 1:
        axes.set_title(textwrap.fill(subjects.pop(), 80, max_lines=2), loc="left", parse_math=False)
    costs = [getattr(point, axis) for run in runs for point in run.trials]
    if max(costs) > LOG_SPAN * min(costs):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.12g}"), minor_formatter=NullFormatter())
    else:
        axes.ticklabel_format(style="plain", useOffset=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.margins(x=0.07, y=0.08)


def _names(runs: Sequence[Result]) -> list[str]:
    """Each run by what sets it apart from the others."""
    facts = [
        (_subject(run), each.device.name, each.target, f"batch {each.batch_size}", run.measure)
        for run in runs
        for each in [run.costing.deployment]
    ]
    differing = [column for column in zip(*facts, strict=True) if len(set(column)) > 1]
    names = [textwrap.shorten(", ".join(column[n] for column in differing), 60) for n in range(len(runs))]
    if len(set(names)) < len(runs):
        names = [f"run {n + 1}: {name}" if name else f"run {n + 1}" for n, name in enumerate(names)]
    return [f"{name} ({run.trials[0].basis})" for name, run in zip(names, runs, strict=True)]


def _subject(run: Result) -> str:
    return f"{run.model.rsplit('/', 1)[-1]} on {'/'.join(run.data.rsplit('/', 2)[-2:])}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
