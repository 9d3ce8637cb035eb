"""The AIM paper's ablations, rerun on a small real model.

python -m studies.ablations DATA [photos] [clips]
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aim_tune import AimConfig
from aim_tune.evaluate.outcomes import Outcome
from aim_tune.report.wording import interval_text
from aim_tune.results.paired import groups_of, paired_interval
from studies.workloads import SMALL, costing_of, open_workload, parser_for, varied

# The paper's Table 5 has 28 layers, and SmolVLM-256M has 30.
SCHEDULES = ((22, 31), (15, 31), (8, 31), (22, 24), (15, 24), (8, 24), (15, 16), (8, 16), (8, 9))
DEFAULT = AimConfig(0.25, 15, 24)


class Ablation:
    def __init__(self, arguments: argparse.Namespace, workload: str) -> None:
        self.subject, self.measurements = open_workload(arguments, SMALL, workload)
        self.places, self.groups = range(len(self.subject.data.items)), groups_of(self.subject.data.items)
        self.costing = costing_of(self.subject)

    def table(self, title: str, settings: Sequence[AimConfig], variant: str | None = None) -> None:
        """Each setting against the first, and then the first with `variant`."""
        unreduced = self.subject.unreduced
        configs = [
            replace(each, frames=each.frames or unreduced.frames, image_size=unreduced.image_size) for each in settings
        ]
        outcomes = [Outcome(*each.T) for each in self.measurements.outcomes(self.places, configs)]
        rows = list(zip(map(str, configs), configs, outcomes, strict=True))
        if variant:
            rows.append((variant, configs[0], varied(self.measurements, variant, self.places, configs[0])))
        print(f"\n{title}, on {len(self.places)} items\n")
        print("| Setting | FLOPs | Accuracy | Change, 95% interval | Expected accuracy |\n|---|---|---|---|---|")
        for name, config, own in rows:
            share = self.costing.cost(config).llm_tflops / self.costing.cost(unreduced).llm_tflops
            change = interval_text(paired_interval(own.score - outcomes[0].score, self.groups))
            cells = (name, f"{share:.2f}", f"{100 * np.mean(own.score):.1f}", change, f"{100 * np.mean(own.right):.1f}")
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", default=["photos", "clips"])
    arguments = parser.parse_args()
    print("Accuracy is measured, by teacher forcing. FLOPs are predicted, as a share of the unreduced model's.")
    if "photos" in arguments.parts:
        photos = Ablation(arguments, "photos")
        photos.table("Merge ratio (Table 4)", [AimConfig(1 / 2**n) for n in range(7)])
        photos.table("l1 and l2 (Table 5)", [AimConfig(0.25), *(AimConfig(0.25, *layers) for layers in SCHEDULES)])
        photos.table("Pruning text too (Table 6)", [DEFAULT], "text-too")
    if "clips" in arguments.parts:
        clips = Ablation(arguments, "clips")
        clips.table("Merging across frames", [AimConfig(0.25), AimConfig()], "across-frames")
        clips.table("More frames at equal cost (Table 2)", [AimConfig(frames=1), AimConfig(0.25), DEFAULT])


if __name__ == "__main__":
    main()
