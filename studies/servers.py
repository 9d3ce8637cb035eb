"""Real servers on loopback, for as long as a `with` block. The serving study and the tests of exports share this."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from aim_tune.export.write import Export

# Without these, the servers look for an outside address, report usage, or check for updates.
QUIET = dict(
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_UPDATE_CHECK="1",
)
VLLM_ON_CPU = ("--enforce-eager", "--kv-cache-memory-bytes", str(2**28))
"""Otherwise vLLM compiles the model for minutes, and takes most of the machine's memory for its cache."""
_START_SECONDS = 600


def environment(**more: str) -> dict[str, str]:
    return os.environ | QUIET | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | more


def vllm_variables(python: str, export: Export, folder: Path) -> dict[str, str]:
    """Install the export's plugin into `folder`, and give the variables under which `vllm serve` finds it.

    The CPU build's own `vllm serve` does not start, so a script of that name runs the same server as a module.
    """
    if export.install:
        subprocess.run([python, "-m", *export.install, "--quiet", "--no-deps", "--target", folder], check=True)
    folder.mkdir(exist_ok=True)
    server = shlex.join([python, "-m", "vllm.entrypoints.openai.api_server", "--model"])
    (folder / "vllm").write_text(f'#!/bin/sh\nshift\nexec {server} "$@"\n')
    (folder / "vllm").chmod(0o755)
    return {"PYTHONPATH": str(folder), "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(words: Sequence[str | Path], log: Path, **variables: str) -> Iterator[str]:
    """Start the command, and give its URL once it answers."""
    port = free_port()
    with log.open("w") as file:
        process = subprocess.Popen(
            [*map(str, words), "--port", str(port)],
            env=environment(**variables),
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _is_up(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start. Its log ends:\n{log.read_text()[-6000:]}")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _is_up(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
