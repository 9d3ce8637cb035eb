"""`report.html`: one offline file. Python works everything out, and the page's script only shows and hides."""

import base64
import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media, load_frames_at, load_image
from aim_tune.report import wording
from aim_tune.report.verdict import verdict_text
from aim_tune.results.budget import COSTS, NothingFits
from aim_tune.results.choice import select
from aim_tune.results.holdout import Holdout, TokenMap
from aim_tune.results.result import Point, Result

TIME_PARTS = ("vision encoder", "merging", "ranking", "LLM prefill", "decoding")
_BUDGET_FIELDS = {"ttft_ms": "ttft_ms", "prefill_ms": "ms", "llm_tflops": "tflops", "memory_gb": "memory_gb"}
MOST_THUMBNAILS = 48
_THUMBNAIL_PIXELS, _MAP_PIXELS = 144, 448


@dataclass(frozen=True)
class SliderStop:
    """What is chosen from the budget `limit` upwards, until the next step."""

    limit: float
    run: Result


def page_html(run: Result, figure: Figure, plot_png: bytes, holdout: Holdout | None) -> str:
    """`figure` is the one that `plot_png` shows. Without `holdout` the page holds none of the user's images."""
    axes, axis = figure.axes[0], run.axis
    to_page = axes.transData + figure.transFigure.inverted()

    def spot(point: Point) -> tuple[float, float]:
        """In percent of the plot, from its top left."""
        x, y = to_page.transform((getattr(point, axis), getattr(point.estimate, run.measure)))
        return round(100 * x, 2), round(100 * (1 - y), 2)

    script = files("aim_tune.report").joinpath("page.js").read_text(encoding="utf-8")
    low, high = axes.get_xlim()
    scale = {
        "low": low,
        "high": high,
        "log": axes.get_xscale() == "log",
        "unit": COSTS[axis][1],
        "budget": run.costing.limits(run.budget).get(axis, high),
    }
    environment = Environment(loader=PackageLoader("aim_tune.report", "."), autoescape=True, undefined=StrictUndefined)
    environment.globals["verdict_text"] = verdict_text
    environment.filters["without_folders"] = wording.without_folders
    return environment.get_template("page.html").render(
        run=run,
        wording=wording,
        plot=data_url(plot_png, "png"),
        frame=axes.get_position(),
        scale=scale,
        spot=spot,
        steps=budget_steps(run),
        time_parts=time_parts,
        layer_grid=layer_grid(run),
        thumbnails=thumbnails(run, holdout) if holdout else {},
        mapped=mapped_items(holdout) if holdout else [],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def budget_steps(run: Result) -> list[SliderStop]:
    """The slider's answers, each from `select` with the run's limit on its axis replaced."""
    axis, steps = run.axis, list[SliderStop]()
    contenders = [point for point in (*run.trials, run.chosen) if point.finalist or point.label or point is run.chosen]
    budget = replace(run.budget, fraction=None) if axis == "llm_tflops" else run.budget
    for limit in sorted({getattr(point, axis) for point in contenders}):
        with suppress(NothingFits):
            given = (
                {"speedup": max(1, run.baseline.request_ms / limit)}
                if axis == "request_ms"
                else {_BUDGET_FIELDS[axis]: limit}
            )
            again = select(run, replace(budget, **given), keep_limits=False)
            if not steps or again.chosen.config != steps[-1].run.chosen.config:
                steps.append(SliderStop(limit, again))
    return steps


def time_parts(point: Point) -> dict[str, float]:
    parts = (point.vision_ms, point.merge_ms, point.rank_ms, point.llm_ms, point.request_ms - point.ttft_ms)
    return dict(zip(TIME_PARTS, parts, strict=True))


def layer_grid(run: Result) -> dict[str, Any]:
    """The best setting that was run with each l1 and l2."""
    pruning = [point for point in run.trials if point.config.l1 is not None]
    cells = {(point.config.l1, point.config.l2): point for point in sorted(pruning, key=lambda point: -point.loss)}
    scores = [getattr(point.estimate, run.measure) for point in cells.values()]
    return {
        "cells": cells,
        "l1": sorted({l1 or 0 for l1, _ in cells}),
        "l2": sorted({l2 or 0 for _, l2 in cells}),
        "low": min(scores, default=0),
        "span": max(scores, default=0) - min(scores, default=0) or 1,
    }


@dataclass(frozen=True)
class Mapped:
    """One item's token maps, each with its picture."""

    config: AimConfig
    item: Item
    panels: list[tuple[str, TokenMap]]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnails(run: Result, holdout: Holdout) -> dict[int, str]:
    """For the first changed answers, by their places: the first image, or the middle frame."""
    items = {(item.id, item.question, tuple(each.name for each in item.media)): item for item in holdout.items}
    changed = run.chosen.holdout.changed[:MOST_THUMBNAILS] if run.chosen.holdout else ()
    found = {place: items.get((each.id, each.question, each.media)) for place, each in enumerate(changed)}
    first = {place: item.media[0] for place, item in found.items() if item and item.media}
    small = {media: _picture(media, media.frame_count // 2, _THUMBNAIL_PIXELS) for media in set(first.values())}
    return {place: small[media] for place, media in first.items()}


def mapped_items(holdout: Holdout) -> list[Mapped]:
    return [
        Mapped(config, item, [(_picture(item.media[0], m.frame, _MAP_PIXELS, m.cropped), m) for m in maps])
        for config, by_place in holdout.maps.items()
        for place, maps in by_place.items()
        for item in [holdout.items[place]]
    ]


def _picture(media: Media, frame: int, pixels: int, cropped: bool = False) -> str:
    image = load_image(media) if media.kind == "image" else load_frames_at(media, [frame]).frames[0]
    if cropped:
        image = ImageOps.fit(image, (pixels, pixels))
    image.thumbnail((pixels, pixels))
    # A new image has none of the original's comments or metadata.
    Image.frombytes("RGB", image.size, image.tobytes()).save(file := io.BytesIO(), "jpeg", quality=80)
    return data_url(file.getvalue(), "jpeg")
