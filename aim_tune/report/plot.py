"""The front, in the manner of the paper's Figure 1."""

import io
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from aim_tune.report.wording import setting_name
from aim_tune.search.budget import COSTS
from aim_tune.search.result import Point, Result

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, VERMILION, GREEN, GREY = "#0072B2", "#E69F00", "#D55E00", "#009E73", "#777777"


def pareto_png(run: Result) -> bytes:
    figure = Figure(figsize=(9, 5.6), dpi=130)
    canvas = FigureCanvasAgg(figure)
    axes = figure.add_axes((0.08, 0.2, 0.89, 0.72))
    axis, published = run.budget.axis, run.evidence == "published"
    stored = {point.config: point for point in run.trials}
    chosen, baseline = stored[run.chosen.config], stored[run.baseline.config]

    def xy(*points: Point) -> tuple[list[float], list[float]]:
        return [getattr(point, axis) for point in points], [getattr(point, run.measure) for point in points]

    basis = "published" if published else "estimated"
    axes.plot(*xy(*run.trials), ".", color="#BBBBBB", label=f"other settings ({basis})")
    axes.plot(*xy(*run.front), "o:", color=BLUE, label=f"front ({basis})")
    if rivals := [point for point in run.trials if point.label]:
        axes.plot(*xy(*rivals), "s", color=GREEN, markersize=5, label="simple alternatives")
    if confirmed := [(p, change) for p in run.trials if p is not baseline and (change := run.change(p))]:
        level = getattr(baseline, run.measure)
        x, y = [getattr(p, axis) for p, _ in confirmed], [level + change.value for _, change in confirmed]
        bars = [[max(0, c.value - c.low) for _, c in confirmed], [max(0, c.high - c.value) for _, c in confirmed]]
        style: dict[str, Any] = {
            "fmt": "D",
            "color": ORANGE,
            "markersize": 4,
            "elinewidth": 1,
            "alpha": 0.75,
            "zorder": 1,
        }
        axes.errorbar(x, y, bars, **style, label="holdout (measured, 95% interval)")
    axes.plot(*xy(baseline), "o", color=GREY, markersize=10, label="unreduced")
    axes.plot(*xy(chosen), "*", color=VERMILION, markersize=17, label="choice")
    limit = run.costing.limits(run.budget).get(axis)
    if limit is not None and limit < 3 * getattr(baseline, axis):
        axes.axvline(limit, color=VERMILION, linestyle="--", linewidth=1, label="budget")

    name, unit = COSTS[axis]
    axes.set_xlabel(
        f"{name[0].upper()}{name[1:]}, {unit} (predicted, {run.costing.deployment.device.name})", parse_math=False
    )
    axes.set_ylabel(f"{run.data} score" if published else run.measure.capitalize())
    axes.set_title(f"{run.model.rsplit('/', 1)[-1]} on {run.data}", loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.margins(x=0.07, y=0.08)
    figure.legend(loc="lower center", ncols=4, frameon=False, fontsize=8.5)
    labelled = list(dict.fromkeys([chosen, *run.front, *rivals]))
    _label(axes, canvas, [(_short(run, p), *(each[0] for each in xy(p))) for p in labelled if p is not baseline])
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def _short(run: Result, point: Point) -> str:
    name = setting_name(run, point).replace(" ranker", "").replace(", l1 ", ", layers ").replace(", l2 ", "–")
    return point.label or name


def _label(axes: Any, canvas: FigureCanvasAgg, labels: Sequence[tuple[Any, ...]]) -> None:
    """Put each label at the nearest place where it covers no other label and no labelled point."""
    axes.autoscale_view()
    renderer, frame = canvas.get_renderer(), axes.bbox
    taken = [Bbox([axes.transData.transform((x, y))] * 2).padded(8) for _, x, y in labels]
    places = sorted(product((10, -10, 45, -45), range(-105, 106, 14)), key=lambda place: abs(complex(*place)))
    for text, x, y in labels:
        line = {"arrowstyle": "-", "color": "#999999", "linewidth": 0.5}
        width, height = axes.text(x, y, text, fontsize=7.5).get_window_extent(renderer).size
        axes.texts[-1].remove()
        for dx, dy in places:
            left, middle = np.add(axes.transData.transform((x, y)), (2 * dx, 2 * dy))
            box = Bbox.from_bounds(left - width * (dx < 0), middle - height / 2, width, height).padded(3)
            if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                break
        taken.append(box)
        side = {"ha": "left" if dx > 0 else "right", "va": "center", "arrowprops": line | {"relpos": (dx < 0, 0.5)}}
        axes.annotate(text, (x, y), (2 * dx, 2 * dy), textcoords="offset pixels", fontsize=7.5, **side)
