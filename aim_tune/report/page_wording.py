"""Wording that only the page needs. Its reader decides, and has not read the paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from aim_tune.report import wording
from aim_tune.report.budgets import Axis
from aim_tune.report.verdict import speed_text
from aim_tune.report.views import View, shown_score
from aim_tune.report.wording import number
from aim_tune.results.result import CategoryScore, Comparison, Point, Result
from analytic.steps.step import Stage

_BADGES = {
    "use": "Use it",
    "unproved": "Not proved safe",
    "keep": "No gain",
    "too large": "Too large",
    "reference": "The reference",
}
MEASURES = {
    "accuracy": "Accuracy is how well the answers match the labels, from 0 to 100.",
    "agreement": "Agreement is how closely the answers match the unreduced model's, from 0 to 100. "
    "It does not show that they are right.",
}
_HELD_OUT = "held-out items (questions that the search never saw)"
_STAGES = {
    Stage.PIXELS: "The model is shown another image size or number of video frames. Less input gives fewer tokens.",
    Stage.ENCODER: "The vision encoder cuts a picture into small squares, called patches, and turns them into tokens. "
    "Here it works on fewer patches.",
    Stage.PROMPT: "Tokens that are alike are averaged into one before the language model reads them.",
    Stage.LAYERS: "The language model is a stack of layers. Pruning drops tokens on their way through it.",
}
_METHODS = {
    "Ward": "Ward's method joins the groups of tokens that differ least.",
    "weighted": "Weighted means that every original token counts equally in the average.",
    "pagerank ranker": "The pagerank ranker keeps those that draw most attention from the whole prompt.",
    "question ranker": "The question ranker keeps those that draw most attention from the question.",
    "last-token ranker": "The last-token ranker keeps those that draw most attention from the prompt's end.",
    "random ranker": "The random ranker keeps them by chance.",
    "custom ranker": "A function of your own decides which to keep.",
}


class Figure(NamedTuple):
    """One of the few numbers at the top of the page."""

    title: str
    value: str
    detail: str


@dataclass(frozen=True)
class CategoryRow:
    score: CategoryScore
    change: float | None
    """In accuracy."""


def plain(text: str) -> str:
    """A sentence of the library's, without folders or the marks that it puts around code."""
    return wording.without_folders(text).replace("`", "")


def badge(view: View) -> str:
    if view.run.nothing_fits:
        return "Nothing fits"
    if view.verdict == "unproved" and view.run.evidence == "published":
        return f"Loses over {view.run.budget.safe_points:g} points"
    if view.verdict == "unproved" and view.point.holdout is None:
        return "Not measured"
    return "No change" if view.verdict == "keep" and view.is_unreduced else _BADGES[view.verdict]


def tags(run: Result, view: View) -> list[str]:
    found = []
    if view.is_choice and not run.nothing_fits:
        found.append("the run's choice")
    if view.point.label:
        found.append(f"simple alternative: {view.point.label}")
    if not view.fits:
        found.append("over the run's budget")
    return found


def mark_legend(run: Result) -> dict[str, tuple[str, str]]:
    """For each kind of the chart's marks, a sign like it and its meaning."""
    basis = "published" if run.evidence == "published" else "estimated"
    legend = {
        "choice": ("★", "The run's choice"),
        "unreduced": ("■", "The unreduced model"),
        "measured": ("◆", "Measured on held-out items (a bar is the 95% interval)"),
        "front": ("●", f"The front: no cheaper setting ranks higher ({basis})"),
        "other": ("•", f"Other settings ({basis})"),
    }
    if run.evidence == "published":
        del legend["measured"]
    if run.nothing_fits:
        del legend["choice"]
    return legend


def cost_text(axis: Axis, cost: float) -> str:
    return f"{number(cost)} {axis.unit}"


def basis_of(run: Result, point: Point) -> str:
    return "measured" if run.change(point) else "published" if run.evidence == "published" else "estimated"


def score_text(run: Result, point: Point) -> str:
    score = shown_score(run, point)
    return "not known" if score is None else f"{score:.1f} ({basis_of(run, point)})"


def figures(view: View) -> list[Figure]:
    run, point = view.run, view.point
    predicted = number(point.request_ms) + " ms" if view.is_unreduced else speed_text(run.speedup(point))
    found = [Figure("Speed, predicted", predicted, _after(predicted, wording.predicted_text(run, point)))]
    if timed := run.timing(point):
        measured = number(timed.request_ms) + " ms" if view.is_unreduced else speed_text(timed.speedup)
        found.append(Figure("Speed, measured", measured, _after(measured, wording.timed_text(run, point) or "")))
    else:
        found.append(Figure("Speed, measured", "Not measured", "This setting was not timed with a stopwatch."))
    found.append(_quality(view))
    if point.cost_per_1k_requests and run.baseline.cost_per_1k_requests:
        price = f"at {run.costing.deployment.price_per_hour:g} an hour for a device that is always busy."
        against = "" if view.is_unreduced else f"against {number(run.baseline.cost_per_1k_requests)} unreduced, "
        found.append(
            Figure("Money, predicted", number(point.cost_per_1k_requests), f"For 1,000 requests, {against}{price}")
        )
    return found


def _after(value: str, text: str) -> str:
    return f"A whole request: {text.removeprefix(f'{value}: ')}."


def _quality(view: View) -> Figure:
    run, point = view.run, view.point
    score, whole, change = shown_score(run, point), shown_score(run, run.baseline), run.change(point)
    name = f"{run.data} score" if run.evidence == "published" else run.measure.capitalize()
    title = f"{name}, {basis_of(run, point)}"
    if score is None or whole is None:
        return Figure(name, "Not measured", "No answer of this setting could be scored.")
    held_out = f"{point.holdout.items} {_HELD_OUT}" if point.holdout else ""
    if view.is_unreduced:
        return Figure(title, f"{score:.1f}", f"Out of 100, on {held_out}." if held_out else "Out of 100.")
    scores = f"{score:.1f} against {whole:.1f} unreduced"
    if change:
        interval = f"The true change is likely between {change.low:+.1f} and {change.high:+.1f} (95% interval)."
        return Figure(title, f"{change.value:+.1f} points", f"{scores}, on {held_out}. {interval}")
    if run.evidence == "published":
        return Figure(title, f"{score - whole:+.1f} points", f"{scores}. The paper gives no interval.")
    doubt = f"This is the search's guess, with no interval. It was not measured on {_HELD_OUT}."
    return Figure(title, f"about {score - whole:+.0f} points", f"{scores}. {doubt}")


def steps_explained(view: View) -> list[tuple[str, str]]:
    """Each part of the setting's name, with what it means."""
    config, costing = view.point.config, view.run.costing
    explained = []
    for step in config.steps_on():
        words = [each for each in step.plain_words(config, costing.shape.layers) if each in view.name]
        if text := ", ".join(words):
            methods = [meaning for mark, meaning in _METHODS.items() if mark in text]
            explained.append((text[0].upper() + text[1:], " ".join([_STAGES[step.stage], *methods])))
    return explained


def notes(view: View) -> list[str]:
    """On this setting. What the run's own limits led to is said only of its own choice."""
    run = (
        view.run if view.is_choice else replace(view.run, budget=replace(view.run.budget, max_drop=None, speedup=None))
    )
    if run.evidence == "measured":  # how its data was read stands at the end of the page
        run = replace(run, notes=())
    return [plain(note) for note in wording.notes(run)]


def limits_text(run: Result) -> str:
    """The budget without the device and server that it is for."""
    return wording.budget_text(run).partition(";")[0]


def budget_explained(run: Result) -> str:
    deployment, limits = run.costing.deployment, limits_text(run)
    at_a_time = "one request" if deployment.batch_size == 1 else f"{deployment.batch_size} requests"
    text = f"{limits}, on {deployment.device.name}, served by {deployment.target}, {at_a_time} at a time."
    if "prefill" in limits:
        text += " LLM prefill is the language model reading the prompt."
    if "TFLOPs" in limits:
        text += " TFLOPs count its arithmetic."
    return plain(text)


def tried_text(run: Result, views: Sequence[View]) -> str:
    """How far the slider's answers can be trusted."""
    reduced = [view for view in views if not view.is_unreduced]
    source = "the paper measured" if run.evidence == "published" else "this run tried"
    text = (
        "The slider's budget takes the place of the run's own limits. "
        f"It chooses only among the unreduced model and the settings that {source} ({len(reduced)})."
    )
    above = sum(not view.fits for view in reduced)
    if above:
        return f"{text} Of those, {above} {'is' if above == 1 else 'are'} over the run's own budget."
    if not all(view.fits for view in views):
        return f"{text} None over the run's own budget was tried: search again before you settle on a larger one."
    return text


def time_parts(point: Point) -> dict[str, float]:
    return {
        "Vision encoder": point.vision_ms,
        "Merging and pruning": point.merge_ms + point.rank_ms,
        "Reading the prompt": point.llm_ms,
        "Writing the answer": max(0.0, point.request_ms - point.ttft_ms),
    }


def category_rows(whole: Comparison) -> list[CategoryRow]:
    """All the items, and then each category, from the largest loss."""

    def row(score: CategoryScore) -> CategoryRow:
        if score.accuracy is None or score.baseline_accuracy is None:
            return CategoryRow(score, None)
        return CategoryRow(score, score.accuracy - score.baseline_accuracy)

    rows = sorted(map(row, whole.categories), key=lambda each: (each.change or 0, each.score.agreement or 0))
    return [row(whole.as_category("All items")), *rows]
