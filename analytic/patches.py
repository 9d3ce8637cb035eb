"""How many patches the vision encoder's blocks receive. The cost model and the runtime both obey this file."""

import math

ENCODER_METHODS = ("merge", "downscale")


def scaled_side(side: int, ratio: float) -> int:
    """The patches along one side of a tile that is downscaled to the share `ratio` of its area, to the nearest."""
    return max(1, math.floor(side * math.sqrt(ratio) + 0.5))
