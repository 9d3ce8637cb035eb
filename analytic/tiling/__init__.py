"""How processors resize and cut an image, rounding as transformers does. Run folders store these classes.

Each gives the `request` for one image or video, and the `grids` that say where in a frame each of its tokens lies.
"""

from analytic.tiling.any_size import FramePairs, LongestEdge, TilesAndThumbnail, TokenBudget
from analytic.tiling.anyres import AnyRes
from analytic.tiling.native import NativeResolution
from analytic.tiling.square import CroppedImage, SplitImage, WholeImage

Tiling = (
    WholeImage
    | AnyRes
    | SplitImage
    | CroppedImage
    | NativeResolution
    | FramePairs
    | LongestEdge
    | TokenBudget
    | TilesAndThumbnail
)
