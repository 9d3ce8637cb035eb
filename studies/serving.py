"""Requests a second and accuracy of a run's export and of the stock model, under vLLM or `transformers serve`.

    python -m studies.serving DATA RUN --server vllm --vllm-python VLLM_ENVIRONMENT/bin/python

RUN is a search of SmolVLM at 1024 px. The two servers start in turn, each gets the same receipts once, and `verify`'s
code sends and times the requests. Every receipt is another image, so no cache of a server has seen it. The stock
server gets the same image size, so that the gain is the setting's alone.
"""

import argparse
import json
import signal
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from aim_tune.data import Item
from aim_tune.evaluate.compare import compare
from aim_tune.export.manifest import Manifest
from aim_tune.export.write import SCRIPT, export_run
from aim_tune.results.holdout import Answer
from aim_tune.verify.client import Server
from aim_tune.verify.endpoint import Endpoint
from aim_tune.verify.stock import answers_of
from aim_tune.verify.throughput import Throughput, under_load
from aim_tune.verify.verdict import KEY_VARIABLE
from studies.servers import VLLM_ON_CPU, serving, vllm_variables
from studies.workloads import WORKLOADS, open_workload, parser_for

UNREDUCED = WORKLOADS["receipts"].unreduced
CONCURRENCY = 8
MAX_NEW_TOKENS = 64
TIMEOUT_SECONDS = 600


def one_for_each_image(items: Sequence[Item]) -> list[int]:
    """The place of one question about each image. The kinds of question take turns."""
    by_image: dict[object, list[int]] = {}
    for place, item in enumerate(items):
        by_image.setdefault(item.media, []).append(place)
    return [places[number % len(places)] for number, places in enumerate(by_image.values())]


def stock_model(manifest: Manifest, folder: Path) -> Path:
    """Links to the model's files, but for its image size: `transformers serve` has no flag for that."""
    patterns = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
    snapshot = Path(snapshot_download(manifest.model, revision=manifest.revision, allow_patterns=patterns))
    folder.mkdir()
    for file in snapshot.iterdir():
        if file.name == "preprocessor_config.json":
            settings = json.loads(file.read_bytes()) | {"size": {"longest_edge": UNREDUCED.image_size}}
            (folder / file.name).write_text(json.dumps(settings))
        else:
            (folder / file.name).symlink_to(file)
    return folder


def measure(url: str, model_type: str, items: Sequence[Item]) -> tuple[list[Answer], Throughput]:
    """The first item warms the server up, and is not timed."""
    with closing(Server(url, TIMEOUT_SECONDS, KEY_VARIABLE, "url")) as server:
        endpoint = Endpoint.find(server, None, None, model_type, "served_model")
        first = server.stream(**endpoint.request(items[0], MAX_NEW_TOKENS))
        asked = [(item, MAX_NEW_TOKENS) for item in items[1:]]
        rest, throughput = under_load(endpoint, asked, CONCURRENCY, lambda done: None)
    assert throughput is not None
    return answers_of([first, *rest]), throughput


def read_arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    parser.add_argument("run", type=Path, help="the run whose choice is exported")
    parser.add_argument("--server", choices=["vllm", "transformers"], default="transformers")
    parser.add_argument("--vllm-python", help="the Python of vLLM's CPU build, as scripts/test_vllm.sh makes it")
    parser.add_argument("--receipts", type=int, default=40, help="to time, after one that warms the server up")
    arguments = parser.parse_args()
    if arguments.server == "vllm" and not arguments.vllm_python:
        parser.error("--server vllm needs --vllm-python")
    if arguments.receipts < CONCURRENCY:
        parser.error(f"--receipts must be at least {CONCURRENCY}")
    return arguments


def study(arguments: argparse.Namespace, scratch: Path) -> None:
    export = export_run(arguments.run, arguments.server, scratch / "export")
    manifest = export.manifest
    subject, measurements = open_workload(arguments, manifest.model, "receipts")
    places = one_for_each_image(subject.data.items)[: arguments.receipts + 1]
    items = [subject.data.items[place] for place in places]
    tuners = dict(zip(("stock", "export"), measurements.answers(places, [UNREDUCED, manifest.config]), strict=True))

    stock = [arguments.server, "serve", str(stock_model(manifest, scratch / "stock")), "--host", "127.0.0.1"]
    flags, variables = ["--dtype", subject.dtype], {}
    if arguments.server == "vllm":
        stock += ["--max-model-len", "-1", "--chat-template-content-format", "openai"]
        flags += VLLM_ON_CPU
        variables = vllm_variables(arguments.vllm_python, export, scratch / "plugin")

    print(f"{manifest.config}; {arguments.server}, {subject.dtype}, {CONCURRENCY} at a time, {len(items)} receipts")
    answers, speeds, record = {}, {}, {}
    for name, command in {"export": [str(export.folder / SCRIPT)], "stock": stock}.items():
        log = arguments.out.resolve() / f"serving.{arguments.server}.{name}.log"
        with serving([*command, *flags], log, **variables) as url:
            answers[name], speeds[name] = measure(url, manifest.model_type, items)
        quality = compare(items, UNREDUCED, tuners[name], answers[name])
        record[name] = {"throughput": asdict(speeds[name]), "against_the_tuner": asdict(quality)}
        print(
            f"{name}: {speeds[name].requests_per_second:.3f} requests a second. Accuracy {quality.accuracy:.1f}; "
            f"the tuner's is {quality.baseline_accuracy:.1f}, and {quality.agreement:.0f}% of its answers agree.",
            flush=True,
        )

    gain = speeds["export"].requests_per_second / speeds["stock"].requests_per_second
    change = compare(items, UNREDUCED, answers["stock"], answers["export"]).accuracy_change
    assert change is not None
    print(f"{gain:.2f}× the requests a second; accuracy {change.value:+.1f} [{change.low:+.1f}, {change.high:+.1f}]")
    summary = {"config": manifest.config.to_dict(), "gain": gain, "accuracy_change": asdict(change), **record}
    (arguments.out / f"serving.{arguments.server}.json").write_text(json.dumps(summary, indent=1))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that being stopped also stops the server
    with TemporaryDirectory() as temporary:
        study(read_arguments(), Path(temporary))
