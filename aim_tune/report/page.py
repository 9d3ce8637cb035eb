"""`report.html`: one offline file. Python works out a view for every setting, and the script switches between them."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from aim_tune.data import Item, Media
from aim_tune.report import page_wording, wording
from aim_tune.report.budgets import axes_of, stops_along
from aim_tune.report.chart import MARKS, chart_of
from aim_tune.report.pictures import PATCH_SHADES, PRUNED_SHADE, THUMBNAIL_PIXELS, Album, Photo, Strip, strips_of
from aim_tune.report.verdict import speed_text
from aim_tune.report.views import View, shown_score, views_of
from aim_tune.results.holdout import Holdout, Stored
from aim_tune.results.result import ChangedAnswer, Result, baseline_name
from aim_tune.results.verdict import fastest_unproved
from aim_tune.text import counted

PAGE = "report.html"
MOST_THUMBNAILS = 64


@dataclass(frozen=True)
class ShownAnswer:
    answer: ChangedAnswer
    category: str
    photo: Photo | None


def page_html(run: Result, pictured: Holdout | None, held_out: Stored | None = None) -> str:
    """Without `pictured` the page holds none of the user's images. `held_out` has the categories of an older run."""
    stops = {axis: stops_along(run, axis) for axis in axes_of(run)}
    views, album = views_of(run), Album()
    by_config = {view.point.config: view for view in views}
    choice, unproved = by_config[run.chosen.config], fastest_unproved(run)
    # The pip package of plotly ships plotly.js, with its licence at the top.
    scripts = [files("plotly") / "package_data" / "plotly.min.js", files("aim_tune.report") / "page.js"]
    texts = [script.read_text(encoding="utf-8") for script in scripts]

    environment = Environment(
        loader=PackageLoader("aim_tune.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"without_folders": wording.without_folders, "number": wording.number, "counted": counted}
    environment.globals |= {"wording": wording, "words": page_wording, "speed_text": speed_text}
    return environment.get_template("page.html").render(
        run=run,
        views=views,
        choice=choice,
        unproved=by_config[unproved.config] if unproved else None,
        unreduced_name=baseline_name(run.baseline.config),
        axes=list(stops),
        marks=MARKS,
        patch_shades=PATCH_SHADES,
        pruned_shade=PRUNED_SHADE,
        layers=run.costing.shape.layers,
        charts={axis.key: chart_of(run, views, axis, own) for axis, own in stops.items()},
        notable=[view for view in views if view.is_notable],
        layer_grid=layer_grid(run, views),
        has_images=pictured is not None,
        pictured={view.number: _pictured_items(view, pictured, album) for view in views},
        changed_answers=_changed_answers([choice, *views], pictured, held_out, album),
        album=album,
        scripts=texts,
        script_hashes=[base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in texts],
    )


def layer_grid(run: Result, views: Sequence[View]) -> dict[str, Any]:
    """The best setting that was run for each layer after which pruning starts, and each at which it ends."""
    layers, cells = run.costing.shape.layers, dict[tuple[int, int], tuple[View, float]]()
    for view in sorted(views, key=lambda view: -view.point.loss):
        config, score = view.point.config, shown_score(run, view.point)
        if config.l1 and config.l2 and score is not None:
            cells[config.l1, min(config.l2, layers + 1)] = view, score
    scores = [score for _, score in cells.values()]
    return {
        "cells": cells,
        "starts": sorted({start for start, _ in cells}),
        "ends": sorted({end for _, end in cells}),
        "low": min(scores, default=0),
        "span": max(scores, default=0) - min(scores, default=0) or 1,
    }


def _pictured_items(view: View, pictured: Holdout | None, album: Album) -> list[tuple[Item, list[Strip]]]:
    if pictured is None:
        return []
    config, layers = view.point.config, view.run.costing.shape.layers
    return [
        (pictured.items[place], strips_of(pictured.items[place], maps, config, layers, album))
        for place, maps in pictured.maps.get(config, {}).items()
    ]


def _changed_answers(
    views: Sequence[View], pictured: Holdout | None, held_out: Stored | None, album: Album
) -> Mapping[int, list[ShownAnswer]]:
    """For each view, from the largest loss. The first views get their thumbnails first."""
    categories = {row["id"]: row["category"] for row in held_out["items"]} if held_out else {}
    items = {(i.id, i.question, tuple(each.name for each in i.media)): i for i in pictured.items} if pictured else {}
    thumbnails: dict[Media, Photo] = {}

    def shown(answer: ChangedAnswer) -> ShownAnswer:
        item = items.get((answer.id, answer.question, answer.media))
        if item is None or not item.media:
            return ShownAnswer(answer, answer.category or categories.get(answer.id, ""), None)
        media = item.media[0]
        if media not in thumbnails and len(thumbnails) < MOST_THUMBNAILS:
            thumbnails[media] = album.photo(media, media.frame_count // 2, THUMBNAIL_PIXELS)
        return ShownAnswer(answer, item.category, thumbnails.get(media))

    return {
        view.number: [shown(each) for each in sorted(view.point.holdout.changed, key=lambda a: a.score_change or 0)]
        for view in views
        if view.point.holdout
    }
