"""Name a plot's points so that no label covers another, or a marked point."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.transforms import Bbox

_STYLE = {"fontsize": 8.5, "linespacing": 1.0, "parse_math": False}
# Offsets in points, nearest first.
_PLACES = sorted(product((-9, 9, -25, 25, -55, 55), range(-99, 100, 9)), key=lambda place: abs(complex(*place)))


def place_labels(axes: Any, labels: Sequence[tuple[str, float, float]], marks: Sequence[tuple[float, float]]) -> None:
    """Earlier labels get the nearer places. One crosses a front only if it must, and with no room is left out."""
    scale = axes.figure.dpi / 72
    taken = [Bbox([spot, spot]).padded(4.5 * scale) for spot in axes.transData.transform(marks)]
    lines = [line.get_transform().transform_path(line.get_path()) for line in axes.lines if line.get_ls() == ":"]
    for text, x, y in labels:
        probe = axes.text(x, y, text, **_STYLE)
        width, height = probe.get_window_extent().size
        probe.remove()
        for avoided, (dx, dy) in product((lines, []), _PLACES):
            edge, middle = axes.transData.transform((x, y)) + scale * np.array([dx, dy])
            box = Bbox.from_bounds(edge - width * (dx < 0), middle - height / 2, width, height).padded(1.5 * scale)
            is_free = axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max) and not box.count_overlaps(taken)
            if is_free and not any(line.intersects_bbox(box, filled=False) for line in avoided):
                taken.append(box)
                line = {"arrowstyle": "-", "color": "#999999", "linewidth": 0.5, "relpos": (dx < 0, 0.5), "shrinkA": 0}
                paper = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5}
                side = {"ha": "left" if dx > 0 else "right", "va": "center", "arrowprops": line, "bbox": paper}
                axes.annotate(text, (x, y), (dx, dy), textcoords="offset points", **side, **_STYLE)
                break
