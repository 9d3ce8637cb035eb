"""The page's chart for each axis, as the traces and layout that plotly.js draws, with the slider's stops."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any

from aim_tune.report.budgets import Axis, Stop
from aim_tune.report.page_wording import cost_text, score_text
from aim_tune.report.views import View, score_interval, shown_score
from aim_tune.results.choice import front_of
from aim_tune.results.result import Result

LOG_SPAN = 12
"""Costs that differ by more than this factor are drawn on a logarithmic axis."""

# These colours stand out from both a white and a dark page. The page's legend uses them too.
MARKS: dict[str, dict[str, Any]] = {
    "other": {"symbol": "circle", "size": 7, "color": "#8a8f98", "opacity": 0.6},
    "front": {"symbol": "circle", "size": 10, "color": "#2b8cd6"},
    "measured": {"symbol": "diamond", "size": 12, "color": "#cc8400"},
    "unreduced": {"symbol": "square", "size": 12, "color": "#8a8f98"},
    "choice": {"symbol": "star", "size": 19, "color": "#e0561b"},
}


def chart_of(run: Result, views: Sequence[View], axis: Axis, stops: Sequence[Stop]) -> dict[str, Any]:
    by_config = {view.point.config: view for view in views if shown_score(run, view.point) is not None}
    front = [by_config[point.config] for point in front_of(run.trials, axis.key) if point.config in by_config]
    on_front = {view.number for view in front}

    def kind(view: View) -> str:
        if view.is_choice and not run.nothing_fits:
            return "choice"
        if view.is_unreduced:
            return "unreduced"
        if run.change(view.point):
            return "measured"
        return "front" if view.number in on_front else "other"

    def places(shown: Sequence[View]) -> dict[str, list[Any]]:
        return {"x": [axis.cost(v.point) for v in shown], "y": [shown_score(run, v.point) for v in shown]}

    line = {"color": MARKS["front"]["color"], "width": 1.5, "dash": "dot"}
    traces: list[dict[str, Any]] = [{**places(front), "mode": "lines", "line": line, "hoverinfo": "skip"}]
    for name, marker in MARKS.items():
        shown = [view for view in by_config.values() if kind(view) == name]
        trace = {**places(shown), "mode": "markers", "marker": marker, "hoverinfo": "skip"}
        if name in ("measured", "choice"):
            trace["error_y"] = _error_bars(run, shown)
        traces.append(trace)
    # Where marks overlap, plotly.js answers for the smallest. With unseen marks of one size, the nearest answers.
    shown = sorted(by_config.values(), key=lambda view: list(MARKS).index(kind(view)))
    about = {"customdata": [view.number for view in shown], "text": [_hover_text(view, axis) for view in shown]}
    traces.append({**places(shown), **about, "mode": "markers", "marker": {"opacity": 0}, "hoverinfo": "text"})

    numbers = {view.point.config: view.number for view in views}
    return {
        "traces": traces,
        "layout": _layout(run, axis),
        "places": {view.number: places([view]) for view in by_config.values()},
        "costs": [axis.cost(view.point) for view in views],
        "stops": [
            {"setting": numbers[stop.point.config], "limit": stop.limit, "text": cost_text(axis, stop.limit)}
            for stop in stops
        ],
        "own_limit": _own_limit(run, axis),
    }


def _own_limit(run: Result, axis: Axis) -> float | None:
    if axis.limit == "speedup":
        return axis.cost(run.baseline) / run.budget.speedup if run.budget.speedup else None
    if axis.key == "memory_gb" and run.budget.memory_gb is None:
        return None
    return run.costing.limits(run.budget).get(axis.key)


def _hover_text(view: View, axis: Axis) -> str:
    cost = f"{axis.name}: {cost_text(axis, axis.cost(view.point))} (predicted)"
    lines = [*textwrap.wrap(view.name, 36), f"Score: {score_text(view.run, view.point)}", cost]
    return "<br>".join(map(_as_text, lines))


def _error_bars(run: Result, views: Sequence[View]) -> dict[str, Any]:
    above, below = [], []
    for view in views:
        score = shown_score(run, view.point) or 0.0
        low, high = score_interval(run, view.point) or (score, score)
        above.append(max(0.0, high - score))
        below.append(max(0.0, score - low))
    return {"array": above, "arrayminus": below, "color": MARKS["measured"]["color"], "thickness": 1.2, "width": 0}


def _layout(run: Result, axis: Axis) -> dict[str, Any]:
    costs = [axis.cost(point) for point in run.trials]
    across = {"title": {"text": f"{axis.title} (predicted)"}, "tickformat": ",.6~r", "type": "linear"}
    if max(costs) > LOG_SPAN * min(costs):
        across |= {"type": "log", "dtick": "D2"}
    score = f"{run.data} score (published)" if run.evidence == "published" else run.measure.capitalize()
    both = {"automargin": True, "zeroline": False}
    return {
        "xaxis": across | both,
        "yaxis": {"title": {"text": _as_text(score)}} | both,
        "margin": {"l": 48, "r": 12, "t": 12, "b": 48},
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "hoverlabel": {"bgcolor": "#fff", "bordercolor": "#767676", "font": {"color": "#1d2125"}, "align": "left"},
        "hovermode": "closest",
        "paper_bgcolor": "transparent",
        "plot_bgcolor": "transparent",
        "showlegend": False,
        "uirevision": axis.key,
    }


def _as_text(text: str) -> str:
    """plotly.js reads tags in its labels."""
    return html.escape(text, quote=False)
