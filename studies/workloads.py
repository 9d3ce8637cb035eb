"""The public slices and small models that the accuracy studies share, and where their measurements are kept."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

from aim_tune import AimConfig
from aim_tune.data import Slice, read_slice
from aim_tune.data.metrics import METRICS
from aim_tune.evaluate.measurement_cache import MeasurementCache
from aim_tune.evaluate.measurements import Measurements
from aim_tune.evaluate.outcomes import Outcome
from aim_tune.evaluate.subject import Subject
from aim_tune.model_files import read_model
from aim_tune.results.costing import Costing
from aim_tune.search.preprocessings import preprocessings_of
from analytic.cost import Deployment
from analytic.devices import find_device
from studies.variants import VARIANTS

SMALL = "HuggingFaceTB/SmolVLM-256M-Instruct"
LARGER = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
FRACTIONS = (0.4, 0.5, 0.6, 0.7, 0.8)
YES_NO = "\nAnswer yes or no."
"""The studies' own instruction. Its wording alone moves a small model by several points, so it is fixed here."""


@dataclass(frozen=True)
class Workload:
    folder: str
    metric: str
    view: AimConfig

    def read(self, data: Path, limit: int | None = None) -> Slice:
        whole = read_slice(data / "slices" / self.folder / "questions.jsonl")
        usual = METRICS["yes-no"].instruction
        items = [replace(i, question=i.question.replace(usual, YES_NO)) for i in whole.items if i.metric == self.metric]
        first = {media: place for place, media in enumerate(dict.fromkeys(item.media for item in items))}
        return replace(whole, items=tuple(sorted(items, key=lambda item: first[item.media]))[:limit])


WORKLOADS = {
    "photos": Workload("photos", "yes-no", AimConfig(image_size=512)),
    "photos-5-tiles": Workload("photos", "yes-no", AimConfig(image_size=1024)),
    "clips": Workload("clips", "choice", AimConfig(frames=4, image_size=512)),
}


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds slices/")
    parser.add_argument("--out", type=Path, default=Path("aim-runs/studies"), help="measurements resume from here")
    return parser


def open_workload(
    arguments: argparse.Namespace, model: str, name: str, limit: int | None = None
) -> tuple[Subject, Measurements]:
    """The first `limit` items, with all that earlier studies have measured on them."""
    workload = WORKLOADS[name]
    subject = Subject.of(read_model(model), workload.read(arguments.data, limit), workload.view)
    arguments.out.mkdir(parents=True, exist_ok=True)
    return subject, subject.measurements(_cache(arguments.out / f"{model.split('/')[1]}.{name}.{subject.dtype}.jsonl"))


def varied(measurements: Measurements, variant: str, places: Sequence[int], config: AimConfig) -> Outcome:
    """Outcomes, a column for each field, with a variant swapped in. They are kept in a measurement cache of their own."""
    measurements.answers(places, [measurements.unreduced])
    stock = measurements.cache
    assert stock.path is not None
    own = _cache(stock.path.with_suffix(f".{variant}.jsonl"))
    own.of("answer", measurements.unreduced).update(stock.of("answer", measurements.unreduced))
    with VARIANTS[variant](), patch.object(measurements, "cache", own):
        return Outcome(*measurements.outcomes(places, [config])[0].T)


def _cache(path: Path) -> MeasurementCache:
    cache = MeasurementCache(path)
    cache.recall(MeasurementCache.read(path))
    return cache


def costing_of(subject: Subject, deployment: Deployment | None = None, other_views: bool = False) -> Costing:
    views = (
        preprocessings_of(subject, False, None)
        if other_views
        else {subject.unreduced: subject.requests(subject.unreduced)}
    )
    return Costing.of(subject.files.shape, deployment or Deployment(find_device("a100")), "mean", views)
