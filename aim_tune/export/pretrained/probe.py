"""Let `verify` see the reduction through an OpenAI API, whose token counts are taken before the model runs."""

import json
from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch

from aim_tune.export.manifest import Manifest


def answer_probes(model: Any, manifest: Manifest) -> None:
    """With `aim_probe=True`, `generate` runs the prompt and answers with the tokens that each layer was seen to get."""
    generate = model.generate

    @wraps(generate)
    def generate_or_report(*args: Any, aim_probe: bool = False, **kwargs: Any) -> Any:
        if not aim_probe:
            return generate(*args, **kwargs)
        counts: list[int] = []
        with ExitStack() as hooks:
            for layer in model.get_decoder().layers:
                hooks.enter_context(layer.mlp.register_forward_pre_hook(lambda _, x: counts.append(x[0].shape[1])))
            generate(*args, **kwargs | {"max_new_tokens": 1})
        report = json.dumps({"id": manifest.id, "setting": str(manifest.config), "tokens_per_layer": counts})
        prompt = kwargs["input_ids"]
        reply = kwargs["tokenizer"].tokenizer.encode(report, add_special_tokens=False)
        return torch.cat([prompt, prompt.new_tensor([reply])], dim=1)

    model.generate = generate_or_report
