"""A recipe for the AIM paper's accuracy tables on its 7B models. It needs a GPU, and has not been run on one.

python -m studies.paper_accuracy > paper.sh && sh paper.sh

Install the `lmms-eval` extra first. The benchmarks download on first use, and some need `hf auth login`.
"""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from aim_tune import AimConfig
from aim_tune.search.published import BENCHMARKS, SCORES
from analytic.presets import PRESETS

VIDEO_TASKS = ("videomme", "mvbench", "mlvu_dev", "egoschema", "nextqa_mc_test", "perceptiontest_val_mc")
IMAGE_TASKS = ("vqav2_test", "gqa", "mme", "textvqa_val", "scienceqa_img", "mmbench_en_dev", "pope")
# Each model's benchmarks, and the settings that its main tables run on all of them. The others get only the first.
TABLES = {
    "llava-ov-7b": (VIDEO_TASKS, (AimConfig(), AimConfig(0.25, 14, 22), AimConfig(0.25, 14, 22, frames=192))),
    "llava-1.5-7b": (IMAGE_TASKS, (AimConfig(), AimConfig(0.125, 13, 21))),
}


def commands() -> Iterator[str]:
    for model, (tasks, main_settings) in TABLES.items():
        for config, score in SCORES[model].items():
            is_video = tasks is VIDEO_TASKS and not config.frames
            full = replace(config, frames=PRESETS[model].paper_frames) if is_video else config
            knobs = {"pretrained": model} | {knob: value for knob, value in full.to_dict().items() if value}
            words = ["--model_args", ",".join(f"{knob}={value}" for knob, value in knobs.items())]
            words += ["--tasks", ",".join(tasks if config in main_settings else tasks[:1])]
            words += ["--output_path", f"paper-runs/{model}/{'_'.join(str(full).replace(',', '').split())}"]
            yield f"# Published: {BENCHMARKS[model]} {score}\n{shlex.join(['lmms-eval', '--model', 'aim', *words])}"


if __name__ == "__main__":
    print(*commands(), sep="\n")
