"""The public slices and small models that the accuracy studies share, and where their measurements are kept."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

from aim_tune import AimConfig
from aim_tune.data import Slice, read_slice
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


@dataclass(frozen=True)
class Workload:
    folder: str
    unreduced: AimConfig
    prompt: str | None = None
    category: str | None = None

    def read(self, data: Path, limit: int | None = None) -> Slice:
        """The questions about one image stand together."""
        whole = read_slice(data / "slices" / self.folder / "questions.jsonl", prompt=self.prompt)
        items = [item for item in whole.items if self.category in (None, item.category)]
        first = {media: place for place, media in enumerate(dict.fromkeys(item.media for item in items))}
        return replace(whole, items=tuple(sorted(items, key=lambda item: first[item.media]))[:limit])


WORKLOADS = {
    "photos": Workload("photos", AimConfig(image_size=512), "{question}\nAnswer yes or no.", "exist"),
    "receipts": Workload("receipts", AimConfig(image_size=1024)),
    "clips": Workload("clips", AimConfig(frames=4, image_size=512)),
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
    subject = Subject.of(read_model(model), workload.read(arguments.data, limit), workload.unreduced)
    return subject, subject.measurements(
        cache_at(arguments.out / f"{model.split('/')[1]}.{name}.{subject.dtype}.jsonl")
    )


def varied(measurements: Measurements, variant: str, places: Sequence[int], config: AimConfig) -> Outcome:
    """Outcomes, a column for each field, with a variant swapped in. They are kept in a file of their own."""
    measurements.answers(places, [measurements.unreduced])
    stock = measurements.cache
    assert stock.path is not None
    own = cache_at(stock.path.with_suffix(f".{variant}.jsonl"))
    own.of("answer", measurements.unreduced).update(stock.of("answer", measurements.unreduced))
    with VARIANTS[variant](), patch.object(measurements, "cache", own):
        return Outcome(*measurements.outcomes(places, [config])[0].T)


def cache_at(path: Path) -> MeasurementCache:
    """With what earlier runs have left there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cache = MeasurementCache(path)
    cache.recall(MeasurementCache.read(path))
    return cache


def costing_of(subject: Subject) -> Costing:
    return Costing.of(
        subject.files.shape, Deployment(find_device("a100")), "mean", preprocessings_of(subject, False, None)
    )
