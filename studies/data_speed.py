"""Time and memory of sampling large slices and a long video: `python -m studies.data_speed`.

The files are made up, and are written to a temporary folder (about 3 GB) unless --keep names one to reuse.
Each case runs in a fresh process. Memory is its peak resident size, less its size after imports.
"""

import base64
import csv
import io
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import av
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from PIL import Image

from aim_tune.data import Item, frame_indices, load_frames_at, read_slice
from aim_tune.data.video import probe_video

ROWS, IMAGES, DRAWN, FRAMES = 100_000, 500, 200, 32
VIDEO_FPS, VIDEO_SECONDS, KEYFRAME_SECONDS = 30, 3600, 5


def jpeg(seed: int, side: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (side, side, 3), np.uint8)).save(file, "JPEG")
    return file.getvalue()


def rows() -> Iterator[dict[str, Any]]:
    for row in range(ROWS):
        question = f"In scene {row}, which of these is nearest to the camera, as seen from where the person stands?"
        options = {letter: f"the thing marked {letter}{row}" for letter in "ABCD"}
        image = f"images/{row % IMAGES}.jpg"
        yield {"id": row, "image": image, "question": question, **options, "answer": "ABCD"[row % 4], "type": row % 12}


def write_tables(folder: Path) -> None:
    (folder / "images").mkdir(exist_ok=True)
    for number in range(IMAGES):
        (folder / f"images/{number}.jpg").write_bytes(jpeg(number, 256))
    table = list(rows())
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table))
    (folder / "rows.json").write_text(json.dumps(table))
    pq.write_table(pa.Table.from_pylist(table), folder / "rows.parquet")
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([table[0].keys(), *(row.values() for row in table)])


def write_base64_tsv(path: Path) -> None:
    """As VLMEvalKit lays it out: every other row borrows the image of the row above. Questions need quoting."""
    images = [base64.b64encode(jpeg(seed, 420)).decode() for seed in range(50)]
    with path.open("w") as file:
        file.write("index\timage\tquestion\tanswer\tcategory\n")
        for row in range(2 * (10**9 // len(images[0]) + 50)):
            image = row - 1 if row % 2 else images[row % len(images)]
            file.write(f'{row}\t{image}\t"Is the word ""{row}"" there?"\tYes\t{row % 12}\n')


def write_hour(path: Path) -> None:
    """A few seconds of 720p H.264, repeated for an hour."""
    texture = np.asarray(Image.open(io.BytesIO(jpeg(0, 160))).resize((1280, 720)))
    group, piece = VIDEO_FPS * KEYFRAME_SECONDS, io.BytesIO()
    with av.open(piece, "w", format="mp4") as container:
        stream = container.add_stream("libx264", VIDEO_FPS, {"preset": "veryfast", "g": str(group), "b": "1500k"})
        stream.codec_context.width, stream.codec_context.height = 1280, 720
        for index in range(group):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, 3 * index, axis=1), "rgb24")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(piece.getvalue()), "r") as source, av.open(str(path), "w") as target:
        original = source.streams.video[0]
        copy = target.add_stream_from_template(original)
        packets = [(bytes(p), p.pts or 0, p.dts or 0, p.is_keyframe) for p in source.demux(original) if p.size]
        for repeat in range(VIDEO_SECONDS // KEYFRAME_SECONDS):
            shift = repeat * (original.duration or 0)
            for content, pts, dts, is_keyframe in packets:
                packet = av.Packet(content)
                packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, is_keyframe
                packet.stream, packet.time_base = copy, original.time_base
                target.mux(packet)


def draw(path: Path) -> None:
    assert len(read_slice(path, limit=DRAWN).items) == DRAWN


def sample(path: Path) -> None:
    media = probe_video(path, path.name)
    clip = load_frames_at(media, frame_indices(media, FRAMES))
    assert (media.frame_count, len(clip.frames)) == (VIDEO_FPS * VIDEO_SECONDS, FRAMES)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6 * (1 if sys.platform == "darwin" else 1024)


def measure(job: Callable[[Path], None], path: Path) -> tuple[float, float]:
    before, start = psutil.Process().memory_info().rss / 1e6, time.perf_counter()
    job(path)
    return time.perf_counter() - start, peak_mb() - before


def microseconds_to_score() -> float:
    """Over outputs that are all different, so that nothing is cached."""
    item = Item("", 1, (), ("B",), ("riding a mule", "tap dancing", "juggling", "eating"), metric="choice")
    outputs = [text for n in range(10_000) for text in (f"B. tap {n}", f"He is juggling {n} balls")]
    start = time.perf_counter()
    for output in outputs:
        item.score(output)
    return (time.perf_counter() - start) / len(outputs) * 1e6


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(keep: Annotated[Path | None, typer.Option(help="Keep the files here, and reuse them.")] = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        # Written in other processes: a child inherits its parent's peak size.
        if not (folder / "rows.csv").exists():
            in_fresh_process(write_tables, folder)
        for name, write in {"base64.tsv": write_base64_tsv, "hour.mp4": write_hour, "hour.mkv": write_hour}.items():
            if not (folder / name).exists():
                in_fresh_process(write, folder / name)

        print("| Job | File | File, MB | Seconds | Added memory, MB |\n|---|---|---|---|---|")
        for name in ("rows.jsonl", "rows.json", "rows.csv", "rows.parquet", "base64.tsv", "hour.mp4", "hour.mkv"):
            job, what = (sample, f"{FRAMES} frames") if name.startswith("hour") else (draw, f"{DRAWN} items")
            seconds, memory_mb = in_fresh_process(measure, job, folder / name)
            print(
                f"| {what} | {name} | {(folder / name).stat().st_size / 1e6:,.0f} | {seconds:.1f} | {memory_mb:.0f} |"
            )
    print(f"\nScoring one multiple-choice output: {microseconds_to_score():.0f} microseconds")


if __name__ == "__main__":
    typer.run(main)
