from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aim_tune.data import Media, frame_indices, load_frames_at, media_bytes
from aim_tune.data.media import content_digest
from aim_tune.data.video import probe_video
from analytic.errors import InputError


def load_frames(media, count):
    return load_frames_at(media, frame_indices(media, count))


def write(path, stamps, codec="libx264", rotation=0, options=None, **container_options):
    """Frame i shows i in binary, as stripes. `stamps` are in 25ths of a second."""
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, 25, {"g": "12", "bf": "2"} | (options or {}))
        stream.codec_context.width, stream.codec_context.height = 128, 32
        if rotation:
            stream.set_display_rotation(rotation)
        for index, stamp in enumerate(stamps):
            stripes = np.repeat([255 * (index >> bit & 1) for bit in range(8)], 16).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(np.tile(stripes[None, :, None], (32, 1, 3)), "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def shown(frame):
    return sum((frame.getpixel((16 * bit + 8, 16))[0] > 127) << bit for bit in range(8))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {}),
        ("open-gop.mp4", "libx264", {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
        ("a.mov", "mpeg4", {}),
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {}),
        ("a.avi", "mpeg4", {}),
        ("h264.avi", "libx264", {}),
        ("b-frames.avi", "libx264", {"x264-params": "b-adapt=0:scenecut=0"}),
        ("open-gop.avi", "libx264", {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
        ("a.ts", "libx264", {}),
        ("a.mpg", "mpeg2video", {}),
        ("a.flv", "libx264", {}),
    ],
)
def test_seeking_lands_on_exactly_the_frames_asked_for(tmp_path, name, codec, options):
    media = probe_video(write(tmp_path / name, range(100), codec, options=options), name)
    assert (media.frame_count, media.width, media.height) == (100, 128, 32)
    for count in (1, 3, 7, 32, 100):
        clip = load_frames(media, count)
        assert [shown(frame) for frame in clip.frames] == clip.indices == frame_indices(media, count)
        assert (clip.fps, clip.duration) == pytest.approx((25, 4))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_frame_rate_gives_its_mean(tmp_path, name):
    stamps = np.cumsum(np.random.default_rng(0).integers(1, 9, 60))
    clip = load_frames(probe_video(write(tmp_path / name, stamps.tolist()), name), 6)
    assert [shown(frame) for frame in clip.frames] == [0, 10, 20, 30, 40, 50]
    assert clip.fps == pytest.approx(59 * 25 / (stamps[-1] - stamps[0]))


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    media = probe_video(write(tmp_path / "trimmed.mp4", range(-5, 45)), "trimmed")
    assert media.frame_count == 45
    assert [shown(frame) for frame in load_frames(media, 3).frames] == [5, 20, 35]


def test_a_fragmented_file_is_read_to_its_end(tmp_path):
    media = probe_video(write(tmp_path / "a.mp4", range(50), movflags="frag_keyframe"), "a")
    assert [shown(frame) for frame in load_frames(media, 5).frames] == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("degrees", [90, 180, -90])
@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write the file")
def test_rotation_metadata_is_applied(tmp_path, degrees):
    plain = load_frames(probe_video(write(tmp_path / "plain.mp4", range(6)), "plain"), 1).frames[0]
    media = probe_video(write(tmp_path / "turned.mp4", range(6), rotation=degrees), "turned")
    expected = np.rot90(np.asarray(plain), degrees // 90)  # both count anticlockwise
    assert (media.height, media.width) == expected.shape[:2]
    assert np.array_equal(load_frames(media, 1).frames[0], expected)


@pytest.mark.parametrize("frames", [1, 3])
def test_a_short_video_gives_each_frame_once(tmp_path, frames):
    clip = load_frames(probe_video(write(tmp_path / "a.mp4", range(frames)), "a"), 8)
    assert [shown(frame) for frame in clip.frames] == list(range(frames))


def test_a_part_of_a_video_is_its_own_medium(tmp_path):
    path = write(tmp_path / "a.mp4", range(100))
    part = probe_video(path, "a", (1.0, 1.98))
    clip = load_frames(part, 5)
    assert [shown(frame) for frame in clip.frames] == [25, 30, 35, 40, 45]
    assert clip.duration == pytest.approx(1)
    assert part.digest != probe_video(path, "a").digest == probe_video(path, "a", (0, 99)).digest
    assert part.file_digest == probe_video(path, "a").digest == probe_video(path, "a", (2, 3)).file_digest
    sent = probe_video(media_bytes(part)[0], "sent")
    assert [shown(frame) for frame in load_frames(sent, 99).frames] == list(range(25, 50))
    with pytest.raises(InputError, match="no frame from 50 s"):
        probe_video(path, "a", (50, 60))


def test_a_folder_of_frames_is_a_video(tmp_path):
    for index, frame in enumerate(load_frames(probe_video(write(tmp_path / "a.mp4", range(12)), "a"), 12).frames):
        frame.save(tmp_path / f"{index}.png")
    clip = load_frames(probe_video(tmp_path, "frames"), 6)
    assert [shown(frame) for frame in clip.frames] == [0, 2, 4, 6, 8, 10]
    assert clip.duration == 4


@pytest.mark.parametrize("flags", ["", "faststart"])
def test_a_download_cut_short_is_found_by_the_probe(tmp_path, flags):
    content = write(tmp_path / "a.mp4", range(250), **({"movflags": flags} if flags else {})).read_bytes()
    with pytest.raises(InputError, match="damaged"):
        probe_video(content[: len(content) * 3 // 4], "a")


def test_a_cut_is_found_in_a_container_with_no_list_of_frames(tmp_path):
    content = write(tmp_path / "a.mkv", range(250)).read_bytes()
    with pytest.raises(InputError, match="cut short"):
        probe_video(content[: len(content) // 2], "a")


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_metadata_need_not_be_utf8(tmp_path, name):
    content = write(tmp_path / name, range(5)).read_bytes()
    assert b"Lavf" in content  # the start of the muxer's name, which is in the metadata
    video = probe_video(content.replace(b"Lavf", b"caf\xe9"), name)
    assert [shown(frame) for frame in load_frames(video, 5).frames] == [0, 1, 2, 3, 4]


def test_sound_may_come_first_and_outlast_the_picture(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        sound, picture = container.add_stream("pcm_s16le", 8000, layout="mono"), container.add_stream("libx264", 25)
        picture.codec_context.width = picture.codec_context.height = 16
        for _ in range(5):
            container.mux(picture.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")))
        container.mux(picture.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 80_000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence))
    assert len(load_frames(probe_video(tmp_path / "a.mkv", "a"), 8).frames) == 5


def test_a_playlist_is_not_followed(tmp_path):
    write(tmp_path / "a.mp4", range(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        probe_video(tmp_path / "list.mp4", "list")


def video_of(frames, side=16):
    return Media("video", "", "v", side, side, b"", "video/mp4", frames)


@given(st.integers(1, 200_000), st.integers(2, 64), st.integers(2, 6))
def test_samples_are_even_nested_and_near_those_of_benchmarks(frames, count, factor):
    indices = frame_indices(video_of(frames), count)
    assert indices == sorted(set(indices))
    assert len(indices) == min(count, frames)
    assert set(indices) <= set(frame_indices(video_of(frames), count * factor))
    assert np.abs(np.linspace(0, frames - 1, len(indices), dtype=int) - indices).max() <= frames / len(indices)


def test_too_many_frames_are_refused_before_any_is_decoded():
    with pytest.raises(InputError, match="between 1 and 4096"):
        load_frames(video_of(10**6), 5000)
    with pytest.raises(InputError, match="Lower `frames`"):
        load_frames_at(video_of(10**6, side=4096), range(300))


def test_the_digest_of_a_large_video_follows_its_content(tmp_path):
    path, size = tmp_path / "large", 2**30
    with path.open("wb") as file:
        file.truncate(size)
    digests = {content_digest(path, sampled=True)}
    for offset, length in [(0, 1), (size - 1, 1), (size // 3, size // 1000), (size, 1)]:
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(b"x" * length)
        digests.add(content_digest(path, sampled=True))
    assert len(digests) == 5


def test_the_reference_avi_gives_what_decoding_in_order_gives(shared_data):
    path = shared_data / "cases" / "b-frames.avi"
    with av.open(str(path)) as container:
        in_order = [frame.to_image() for frame in container.decode(video=0)]
    clip = load_frames(probe_video(path, "a"), 8)
    assert clip.frames == [in_order[index] for index in clip.indices]
