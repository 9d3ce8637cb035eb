"""The user's validation data: reading it, loading its media, and scoring answers. Nothing here needs torch.

A file is read in three stages. A `Row` holds the cells as they are in the file. A `Record` says what those cells mean.
An `Item` also has its media checked, and is ready for the model. A `Slice` is the items that a run uses.
"""

from aim_tune.data.demo import demo_slice
from aim_tune.data.image import load_image
from aim_tune.data.item import Item, Message, Score, Slice
from aim_tune.data.media import Media, visuals_of
from aim_tune.data.reader import read_slice
from aim_tune.data.scoring.unwrap import after_reasoning
from aim_tune.data.video import Clip, frame_indices, load_frames_at, media_bytes

__all__ = [
    "Clip",
    "Item",
    "Media",
    "Message",
    "Score",
    "Slice",
    "after_reasoning",
    "demo_slice",
    "frame_indices",
    "load_frames_at",
    "load_image",
    "media_bytes",
    "read_slice",
    "visuals_of",
]
