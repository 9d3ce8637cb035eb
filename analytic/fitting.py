"""Fit a device's efficiency numbers to measured times."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

Fitted = TypeVar("Fitted")
"""A device, or a dataclass that holds one."""
Ranges = dict[str, tuple[float, float, float]]
"""For a field such as `matmul.knee`: its lowest, starting and highest value."""

MATMUL: Ranges = {
    "matmul.launch_us": (0, 4, 200),
    "matmul.peak_share": (0.05, 0.8, 1.1),
    # Benchmarks that repeat a small product find it in cache. A model's weights are not, so this stays physical.
    "matmul.bandwidth_share": (0.05, 0.8, 0.92),
    "matmul.knee": (1, 2, 8),
    "matmul.wave_share": (0, 0.1, 1),
    "matmul.writeback": (0, 0.3, 5),
}
ATTENTION: Ranges = {
    "attention.launch_us": (0, 10, 200),
    "attention.peak_share": (0.02, 0.6, 1.5),
    "attention.softmax_dims": (0, 30, 512),
    "attention.tail": (0, 0.3, 8),
    "attention.traffic": (0, 1, 10),
}
EAGER: Ranges = {
    "eager.call_us": (0.5, 20, 200),
    "eager.pass_share": (0.05, 0.7, 3),
    "eager.slowdown": (0.5, 1.1, 3),
    "eager.concat_gbs_per_sm": (0.1, 3, 500),
    "eager.transposed_slowdown": (1, 2, 100),
}

OUTLIER_ERROR = 0.03
"""Relative errors beyond this count linearly, so that a few odd kernels do not steer the fit."""
PRIOR_WEIGHT = 0.003
"""Just enough to hold a number at its start when the measurements say nothing about it."""


def fit(
    unfitted: Fitted,
    ranges: Ranges,
    predict_ms: Callable[[Fitted], ArrayLike],
    measured_ms: ArrayLike,
    weights: ArrayLike = 1,
) -> Fitted:
    """`unfitted`, with the fields in `ranges` chosen to minimise the relative error of `predict_ms`."""
    lowest, start, highest = np.array(list(ranges.values()), float).T

    def with_values(values: list[float]) -> Fitted:
        trial = unfitted
        for path, value in zip(ranges, values, strict=True):
            trial = _with(trial, path, value)
        return trial

    def residuals(values: np.ndarray) -> np.ndarray:
        errors = np.log(np.asarray(predict_ms(with_values(values.tolist()))) / np.asarray(measured_ms))
        return np.concatenate([errors * np.asarray(weights), PRIOR_WEIGHT * (values / start - 1)])

    best = least_squares(
        residuals, start, bounds=(lowest, highest), x_scale=start, loss="soft_l1", f_scale=OUTLIER_ERROR, ftol=1e-5
    )
    return with_values([float(f"{value:.3g}") for value in best.x.round(4)])


def _with(fields: Any, path: str, value: float) -> Any:
    name, _, inner_path = path.partition(".")
    return replace(fields, **{name: _with(getattr(fields, name), inner_path, value) if inner_path else value})
