"""Sizes past which input is refused at once, instead of exhausting memory halfway through a run."""

MAX_PIXELS = 175_000_000
"""In one image or frame: just under the size that Pillow takes for a decompression bomb."""

MAX_FRAMES = 4096
"""Sampled from one video."""

MAX_CLIP_PIXELS = 2**32
"""In all the frames sampled from one video, which are in memory together: 2,071 frames of 1080p."""

MAX_MEDIA = 512
"""Images or videos in one item."""

MAX_PAGES = MAX_MEDIA
"""In one PDF or TIFF file."""

MAX_PROMPT_CHARACTERS = 200_000

MAX_DOWNLOAD_BYTES = 2**30
