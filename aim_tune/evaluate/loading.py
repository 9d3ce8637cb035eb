"""Load a model and its processor on the best local device."""

import os
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from aim_tune.model_files import ModelFiles
from analytic.errors import InputError

DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}


def best_device() -> torch.device:
    """The accelerator if there is one; under torchrun, this process's own."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return torch.device("cpu")
    return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count())


def choose_dtype(name: str | None) -> str:
    """Sixteen bits, as servers use, unless this CPU would have to emulate them."""
    if name is not None:
        return name
    if best_device().type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    native = best_device().type != "cpu" or torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def load_processor(files: ModelFiles) -> Any:
    if files.shape.preprocessing is None:
        raise InputError(f"{files.source} is a text-only {files.shape.model_type} model. Give a multimodal one.")
    try:
        processor = AutoProcessor.from_pretrained(files.source, revision=files.commit)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the processor of {files.source}: {error}") from error
    if not getattr(processor, "chat_template", None) or not hasattr(processor, "image_processor"):
        raise InputError(f"{files.source} has no processor with a chat template, so its prompts cannot be built.")
    return processor


def load_model(files: ModelFiles, dtype: str) -> Any:
    """One process spreads a large model over its GPUs. Under torchrun each process holds a whole copy."""
    device = best_device()
    spread = device.type == "cuda" and torch.cuda.device_count() > 1 and "LOCAL_RANK" not in os.environ
    try:
        model, report = AutoModelForImageTextToText.from_pretrained(
            files.source,
            dtype=DTYPES[dtype],
            device_map="auto" if spread else device,
            output_loading_info=True,
            revision=files.commit,
        )
    except (OSError, ValueError, torch.OutOfMemoryError) as error:
        raise InputError(f"Cannot load the weights of {files.source}: {error}") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{files.source} lacks {len(missing)} of its weights, such as {missing[0]}. They would be random."
        )
    return model.eval()


def end_tokens(model: Any, processor: Any) -> list[int]:
    """The tokens that end an answer. Some generation configs leave out the tokenizer's own."""
    ends = model.generation_config.eos_token_id
    return sorted({processor.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None})
