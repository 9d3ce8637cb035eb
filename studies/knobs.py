"""Does each extra knob earn its place? Fixed pairs of settings at equal cost, on the photo questions.

python -m studies.knobs DATA
"""

from dataclasses import replace

import numpy as np

from aim_tune import AimConfig
from aim_tune.evaluate.outcomes import Outcome
from aim_tune.report.wording import interval_text
from aim_tune.results.paired import groups_of, paired_interval
from studies.workloads import SMALL, costing_of, open_workload, parser_for, varied


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--items", type=int, default=400)
    arguments = parser.parse_args()
    subject, measurements = open_workload(arguments, SMALL, "photos", arguments.items)
    places, groups, costing = range(len(subject.data.items)), groups_of(subject.data.items), costing_of(subject)
    whole = costing.cost(subject.unreduced).llm_tflops

    def show(name: str, config: AimConfig, new: Outcome, old: Outcome) -> None:
        print(
            f"{name:<20} {config!s:<62} {costing.cost(config).llm_tflops / whole:.2f}  "
            f"accuracy {100 * np.mean(new.score):.1f} "
            f"{interval_text(paired_interval(new.score - old.score, groups))}  distance "
            f"{100 * np.mean(old.distance):.1f} -> {100 * np.mean(new.distance):.1f}",
            flush=True,
        )

    def at_cost_of(config: AimConfig, floor: float) -> AimConfig:
        """The same start, with a floor, and the longest slope that costs no more."""
        ends = [replace(config, l2=l2, floor=floor) for l2 in range((config.l1 or 0) + 1, 32)]
        return [each for each in ends if costing.cost(each).llm_tflops <= costing.cost(config).llm_tflops][-1]

    paper = [AimConfig(ratio, l1, 24, image_size=512) for ratio, l1 in ((1.0, 2), (1.0, 8), (0.5, 8))]
    asked = [replace(config, ranker="question") for config in paper]
    pairs = [("question ranker", *pair) for pair in zip(asked, paper, strict=True)]
    pairs += [(f"{name} ranker", replace(paper[1], ranker=name), paper[1]) for name in ("last-token", "random")]
    pairs += [("floor", at_cost_of(config, 0.25), config) for config in asked[1:]]
    merges = [AimConfig(ratio, image_size=512) for ratio in (0.25, 0.125)]
    pairs += [("size weights", replace(config, weighted=True), config) for config in merges]
    pairs += [("Ward's merge", replace(config, merge="ward"), config) for config in merges]
    configs = list(dict.fromkeys(config for _, *pair in pairs for config in pair))
    outcomes = {c: Outcome(*each.T) for c, each in zip(configs, measurements.outcomes(places, configs), strict=True)}
    print("Measured: the knob, the setting, its share of the FLOPs, and the change from the setting without the knob")
    for name, config, plain in pairs:
        show(name, config, outcomes[config], outcomes[plain])
    for config in merges:
        show("original positions", config, varied(measurements, "original-positions", places, config), outcomes[config])


if __name__ == "__main__":
    main()
