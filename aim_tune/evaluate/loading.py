"""Load a model and its processor on the best local device."""

import os
import platform
import shutil
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from aim_tune.model_files import ModelFiles
from analytic.errors import InputError

DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
# Their activations pass float16's largest number. vLLM refuses them in float16 too.
_OVERFLOW_FLOAT16 = ("gemma", "glm4")


@dataclass(frozen=True)
class LocalMachine:
    name: str
    """Such as "NVIDIA H100" or "x86_64 CPU, 2 threads"."""
    dtype: str
    """What the model will run in."""
    note: str | None = None
    """What the user should know before the weights load, such as why a visible GPU cannot be used."""


def local_machine(files: ModelFiles, dtype: str | None) -> LocalMachine:
    """Where and how `load_model` will run this model. It needs no weights."""
    device = best_device()
    wanted = dtype or _fastest_dtype(device, files)
    quantizer = _quantizer(files, device)
    used = str(quantizer.update_dtype(DTYPES[wanted])).removeprefix("torch.") if quantizer else wanted
    notes = []
    if device.type == "cpu" and (problem := _gpu_problem()):
        notes.append(f"This machine's GPU cannot be used, so the model runs on the CPU. {problem}")
    if dtype and used != dtype:
        notes.append(f"These quantized weights run in {used} here, not in {dtype}.")
    if used == "float16" and _overflows_float16(files):
        notes.append("This model can overflow in float16, which empties its answers. Set `dtype` to float32.")
    return LocalMachine(device_name(device), used, " ".join(notes) or None)


def best_device() -> torch.device:
    """The accelerator if there is one; under torchrun, this process's own, which also becomes its current one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return torch.device("cpu")
    if "LOCAL_RANK" in os.environ:
        # Otherwise every process also takes memory on the first card, and waits for that card's work.
        torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count())
    return torch.device(accelerator.type, torch.accelerator.current_device_index())


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"{platform.machine()} CPU, {threads} {'thread' if threads == 1 else 'threads'}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def choose_dtype(name: str | None) -> str:
    """For work on no model in particular. A model's own is `local_machine(files, name).dtype`."""
    return name or _fastest_dtype(best_device(), None)


def _fastest_dtype(device: torch.device, files: ModelFiles | None) -> str:
    """Sixteen bits, as servers use, unless this CPU would have to emulate them."""
    if device.type == "cpu":
        return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
    if device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    if files is None or not _overflows_float16(files):
        return "float16"
    # Emulation is slow, but in float32 not even the smallest Gemma 3 that sees images fits a 16 GB card.
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=True) else "float32"


def _overflows_float16(files: ModelFiles) -> bool:
    return files.shape.model_type.startswith(_OVERFLOW_FLOAT16)


def _gpu_problem() -> str | None:
    """Why torch cannot use an NVIDIA card that is there. None if there is none, or if the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not torch.backends.cuda.is_built():
        return "The installed torch was built without CUDA." if shutil.which("nvidia-smi") else None
    # This count comes from the driver's management library, which works where CUDA itself cannot start.
    if torch.cuda.device_count() == 0:
        return None
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"torch {torch.__version__} says: {_one_line(error)}"
    return None


def _quantizer(files: ModelFiles, device: torch.device) -> Any:
    """transformers' own handler of a quantized checkpoint, which knows the packages and the dtype that it needs."""
    if not files.quantization:
        return None
    from transformers.quantizers import AutoHfQuantizer

    try:
        quantizer = AutoHfQuantizer.from_config(deepcopy(files.quantization), pre_quantized=True)
        quantizer.validate_environment(device_map={"": device}, weights_only=True)
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The quantized weights of {files.source} cannot run here: {_one_line(error)}") from error
    return quantizer


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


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
