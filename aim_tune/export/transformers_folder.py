"""A model folder that holds our code and a reference to the weights.

With no weights in it and a model type that transformers does not know, there is no way to load it unreduced.
"""

import json

from aim_tune.export.bundle import bundle, flat_name, requirements
from aim_tune.export.target import LOOPBACK, ExportJob, Package

_LOADERS = "aim_tune.export.pretrained.loaders"
_NEEDED = ("av", "num2words", "numpy", "pillow", "torch", "torchvision", "transformers")


def pack(job: ExportJob) -> Package:
    def auto_map(**classes: str) -> dict[str, str]:
        return {auto: f"{flat_name(_LOADERS)}.{name}" for auto, name in classes.items()}

    models = dict.fromkeys(("AutoModelForImageTextToText", "AutoModelForMultimodalLM"), "AimModel")
    processor = auto_map(AutoProcessor="AimProcessor")
    settings = {
        "config.json": {
            "model_type": "aim",
            "auto_map": auto_map(AutoConfig="AimModelConfig", **models) | processor,
            "requires": requirements("transformers")[0],
        },
        "processor_config.json": {"processor_class": "AimProcessor", "auto_map": processor},
    }
    files = bundle(_LOADERS) | {name: json.dumps(value, indent=2) + "\n" for name, value in settings.items()}
    # `transformers serve` reads the end-of-text tokens from the folder, and not from the model that it loads.
    if job.model_folder and (generation := job.model_folder / "generation_config.json").is_file():
        files[generation.name] = generation.read_text(encoding="utf-8")
    files["requirements.txt"] = "\n".join([*requirements(*_NEEDED), "transformers[serving]"]) + "\n"
    return Package(
        serve=["transformers", "serve", job.folder, "--trust-remote-code", *job.dtype_words(), *LOOPBACK],
        install=["pip", "install", "-r", str(job.folder / "requirements.txt")],
        files=files,
    )
