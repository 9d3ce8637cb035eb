"""Reaching a video's frames by number, without decoding what lies between them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from aim_tune.data.image import check_pixels, decode_image
from aim_tune.data.media import Source, as_file, content_digest, joint_digest, kind_of
from analytic.errors import InputError

# By FFmpeg's name for the container. Playlists are left out: FFmpeg would follow the addresses in them.
_MIME_TYPES = {
    "mov": "video/mp4",
    "matroska": "video/webm",
    "avi": "video/x-msvideo",
    "mpegts": "video/mp2t",
    "mpeg": "video/mpeg",
    "flv": "video/x-flv",
    "asf": "video/x-ms-asf",
    "ogg": "video/ogg",
    "gif": "image/gif",
}
# Before release 19, PyAV refuses a title that is not UTF-8 unless it is told not to. lmms-eval needs release 15.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
FOLDER_FPS = 3
"""The rate of a folder of frames: that of the TVQA frames in MVBench."""


class VideoReader(Protocol):
    seconds: np.ndarray
    """When each frame is shown, from 0."""
    mime_type: str

    def digest(self) -> str: ...

    def frames(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        """Upright RGB frames. The indices must be in ascending order."""


@contextmanager
def open_video(source: Source, name: str) -> Iterator[VideoReader]:
    if isinstance(source, Path) and source.is_dir():
        yield _FolderReader(source, name)
        return
    try:
        options = {"format_whitelist": ",".join(_MIME_TYPES), "protocol_whitelist": "file"}
        with av.open(as_file(source), "r", container_options=options, **_ANY_METADATA) as container:
            yield _FileReader(container, source, name)
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{name} is damaged, or is not a video in a known format: {error.strerror}") from None


class _FolderReader:
    mime_type = "video/mp4"

    def __init__(self, folder: Path, name: str) -> None:
        images = [path for path in folder.iterdir() if kind_of(path.name) == "image" and path.suffix.lower() != ".pdf"]
        images = [path for path in images if not path.name.startswith(".")]
        self._paths = sorted(images, key=lambda path: (len(path.name), path.name))  # 9.jpg comes before 10.jpg
        if not self._paths:
            raise InputError(f"{name} is a folder with no frames in it")
        self.seconds = np.arange(len(self._paths)) / FOLDER_FPS

    def digest(self) -> str:
        return joint_digest(*map(content_digest, self._paths))

    def frames(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        return (decode_image(self._paths[index], str(self._paths[index])) for index in indices)


class _FileReader:
    def __init__(self, container: InputContainer, source: Source, name: str) -> None:
        streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            raise InputError(f"{name} has no video track that can be decoded")
        self._container, self._stream, self._source, self._name = container, streams[0], source, name
        codec = self._stream.codec_context
        check_pixels(codec.width, codec.height, name)
        codec.thread_type = "AUTO"
        self._stamps, self._keyframes = self._indexed_stamps() or self._scanned_stamps()
        # AVI and ASF give timestamps in storage order, which differs from display order when there are B-frames.
        # FFmpeg corrects that only for older codecs. For the others we decode from the start and count the frames.
        self._counts_frames = (
            container.format.name in ("avi", "asf") and codec.name in ("h264", "hevc") and codec.has_b_frames
        )
        if self._counts_frames:
            self._keyframes = self._keyframes[:1]
        self.seconds = (self._stamps - self._stamps[0]) * float(self._stream.time_base or 1)
        self.mime_type = _MIME_TYPES[container.format.name.split(",")[0]]

    def digest(self) -> str:
        return content_digest(self._source, sampled=True)

    def frames(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        decoded: Iterator[av.VideoFrame] = iter(())
        position = -np.inf
        for stamp in self._stamps[list(indices)].tolist():
            keyframe = max(0, int(np.searchsorted(self._keyframes, stamp, side="right")) - 1)
            if position < self._keyframes[keyframe]:
                decoded = self._decode_from(keyframe, stamp)
            frame = next((frame for frame in decoded if (frame.pts or 0) >= stamp), None)
            if frame is None:
                raise InputError(f"{self._name} is damaged or cut short: a frame that it lists cannot be decoded")
            position = stamp
            yield frame.to_image().rotate(frame.rotation, expand=True)

    def _decode_from(self, keyframe: int, stamp: int) -> Iterator[av.VideoFrame]:
        """Frames from at or before `stamp`. A container with no index can land late, so back off until it does not."""
        for earlier in (keyframe, keyframe - 1, keyframe - 4, -1):
            self._container.seek(int(self._keyframes[earlier]) if earlier >= 0 else 0, stream=self._stream)
            decoded = self._container.decode(self._stream)
            if self._counts_frames:
                decoded = self._restamped(decoded)
            first = next(decoded, None)
            if first is not None and ((first.pts or 0) <= stamp or earlier < 0):
                yield first
                yield from decoded
                return

    def _restamped(self, decoded: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        for frame, stamp in zip(decoded, self._stamps.tolist(), strict=False):
            frame.pts = stamp
            yield frame

    def _indexed_stamps(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The timestamps of all frames and of the keyframes, from the header of an MP4 file with a constant rate.

        The header lists decoding times. The display times can be worked out from those only if they are evenly spaced.
        """
        entries = getattr(self._stream, "index_entries", ())  # lmms-eval needs PyAV 15, which has none
        if not self._container.format.name.startswith("mov") or not 1 < len(entries) == self._stream.frames:
            return None
        table = np.fromiter(((e.timestamp, e.is_keyframe, e.is_discard) for e in entries), dtype=(np.int64, 3))
        stamps, is_keyframe, is_discarded = table.T
        if is_discarded.any() or not is_keyframe.any() or np.ptp(np.diff(stamps)):
            return None
        stamps = stamps - stamps[0] + (self._stream.start_time or 0)
        return stamps, stamps[is_keyframe == 1]

    def _scanned_stamps(self) -> tuple[np.ndarray, np.ndarray]:
        """The timestamps of all frames and of the keyframes, by reading every packet. Nothing is decoded."""
        stamps, keyframes = [], []
        for packet in self._container.demux(self._stream):
            if packet.size and packet.pts is not None:
                if packet.is_keyframe:
                    keyframes.append(packet.pts)
                if keyframes and packet.pts >= keyframes[0] and not packet.is_discard:
                    stamps.append(packet.pts)
        if not stamps:
            raise InputError(f"{self._name} has no frames with timestamps; convert it to MP4")
        if self._ends_early(max(stamps) * float(self._stream.time_base or 1)):
            raise InputError(f"{self._name} is damaged or cut short: it ends long before its header says")
        # An MPEG program stream stamps only some frames, and FFmpeg miscounts the others after a seek.
        return np.unique(stamps), np.unique(keyframes[:1] if self._container.format.name == "mpeg" else keyframes)

    def _ends_early(self, last_frame_seconds: float) -> bool:
        promised = (self._container.duration or 0) / av.time_base
        enough = min(0.9 * promised, promised - 1)
        if last_frame_seconds >= enough:
            return False
        self._container.seek(0)  # the sound may go on after the picture, or the last frame may be held
        packets = (packet for packet in self._container.demux() if packet.size)
        return all(((p.pts or 0) + (p.duration or 0)) * (p.time_base or 1) < enough for p in packets)
