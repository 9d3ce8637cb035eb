"""How much sooner would a search end on several processes? Their work is counted, and not timed.

python -m studies.sharing [--processes 8] ARGUMENTS OF A SEARCH
"""

import argparse
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.modules.module import register_module_forward_hook

from aim_tune import AimConfig
from aim_tune.cli.app import app
from aim_tune.evaluate.features import Features
from aim_tune.evaluate.process_group import ProcessGroup
from analytic.cost import Deployment, cost_of
from analytic.devices import find_device


class Count:
    """One process plays all of a group's in turn, and adds up the FLOPs of the busiest at each point where they wait.

    The LLM's are those of the linear layers that really run. An encoding's are predicted, and counted the first time
    that it is needed, so that the count is that of a cold feature cache even with a warm one.
    """

    def __init__(self, processes: int) -> None:
        self.processes, self.flops, self.busiest = processes, 0.0, 0.0
        self.encoded: set[Any] = set()

    def of(self, search: Callable[[], object]) -> float:
        batch = Features.batch

        def counted_batch(features: Features, items: Any, encoding: AimConfig) -> Any:
            flops = self.flops + sum(self.encoder_flops(features, item, encoding) for item in items)
            inputs = batch(features, items, encoding)
            self.flops = flops
            return inputs

        with (
            register_module_forward_hook(self.note_layer),
            patch.object(Features, "batch", counted_batch),
            patch.object(ProcessGroup, "__init__", lambda group: self.join(group)),
            patch.object(ProcessGroup, "gather", lambda group, work: self.take_turns(group, work)),
        ):
            search()
        return self.busiest

    def join(self, group: ProcessGroup) -> None:
        group.size, group.rank = self.processes, 0

    def note_layer(self, module: torch.nn.Module, _: object, output: Any) -> None:
        if isinstance(module, torch.nn.Linear):
            self.flops += 2 * module.in_features * output.numel()

    def encoder_flops(self, features: Features, item: Any, encoding: AimConfig) -> float:
        if (item.media, encoding) in self.encoded:
            return 0.0
        self.encoded.add((item.media, encoding))
        request, deployment = features.prompts.request(item, encoding), Deployment(find_device("a100"))
        return 1e12 * cost_of(features.prompts.shape, [request], encoding, deployment).vision_tflops

    def take_turns(self, group: ProcessGroup, work: Callable[[], Any]) -> list[Any]:
        results, flops = [], []
        for rank in range(self.processes):
            group.rank, self.flops = rank, 0.0
            results.append(work())
            flops.append(self.flops)
        group.rank = 0
        self.busiest += max(flops)
        return results


def speedup_of_processes(count: int, search: Callable[[], object]) -> float:
    return Count(1).of(search) / Count(count).of(search)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--processes", type=int, default=8)
    arguments, words = parser.parse_known_args()

    def search() -> None:
        with TemporaryDirectory() as folder:
            app([*words, "--out", folder], standalone_mode=False)

    print(f"{speedup_of_processes(arguments.processes, search):.1f}× on {arguments.processes} processes (counted)")


if __name__ == "__main__":
    main()
