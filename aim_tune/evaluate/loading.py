"""Load a model and its processor on the best local device."""

import logging
import os
import platform
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText, AutoProcessor

from aim_tune.evaluate.quantized import quantizer_of, stays_packed
from aim_tune.evaluate.weight_files import check_weights
from aim_tune.model_files import ModelFiles, one_line
from analytic.deployment import Deployment
from analytic.devices import find_device
from analytic.errors import InputError
from analytic.memory import weight_bytes

DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
# Their activations pass float16's largest number. vLLM refuses them in float16 too.
_OVERFLOW_FLOAT16 = ("gemma", "glm4")
_WEIGHTS_SHARE_OF_A_CARD = 0.8
"""The rest of its free memory is for activations and the KV cache."""


@dataclass(frozen=True)
class LocalMachine:
    name: str
    """Such as "NVIDIA H100" or "x86_64 CPU, 2 threads"."""
    dtype: str
    """What the model will run in."""
    note: str | None = None
    """What the user should know before the weights load, such as why a visible GPU cannot be used."""


def local_machine(files: ModelFiles, dtype: str | None) -> LocalMachine:
    """Where and how `load_model` will run this model. It needs no weights, but refuses those that could not load."""
    check_weights(files)
    device = best_device()
    wanted = dtype or _fastest_dtype(device, files)
    quantizer = quantizer_of(files, device)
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
    index = int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count()
    if "LOCAL_RANK" in os.environ:
        # Otherwise every process also takes memory on the first card, and waits for that card's work.
        torch.accelerator.set_device_index(index)
    return torch.device(accelerator.type, index)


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
        return f"torch {torch.__version__} says: {one_line(error)}"
    return None


def load_processor(files: ModelFiles) -> Any:
    if files.shape.preprocessing is None:
        raise InputError(f"{files.source} is a text-only {files.shape.model_type} model. Give a multimodal one.")
    home = files.processor_home
    with _explained(f"the processor of {home.source}"):
        processor = AutoProcessor.from_pretrained(home.source, revision=home.commit)
    if not getattr(processor, "chat_template", None) or not hasattr(processor, "image_processor"):
        raise InputError(f"{files.source} has no processor with a chat template, so its prompts cannot be built.")
    return processor


def load_model(files: ModelFiles, dtype: str | None) -> Any:
    """In the dtype that `local_machine` gives for `dtype`. An adapter is put on its base, and is not merged into it."""
    machine, base = local_machine(files, dtype), files.base or files
    if machine.note:
        logging.getLogger("aim_tune").warning("%s", machine.note)
    with _explained(f"the weights of {base.source}"):
        model, report = AutoModelForImageTextToText.from_pretrained(
            base.source,
            dtype=DTYPES[machine.dtype],
            device_map=device_map(files, machine.dtype),
            output_loading_info=True,
            revision=base.commit,
        )
    _check_whole(base, report["missing_keys"])
    if files.base:
        with _explained(f"the adapter {files.source} on {base.source}"):
            report = model.load_adapter(files.source, adapter_kwargs={"revision": files.commit})
        _check_whole(files, report.missing_keys)
        if unused := sorted(report.unexpected_keys):
            raise InputError(
                f"{len(unused)} weights of the adapter {files.source}, such as {unused[0]}, have no place in "
                f"{base.source}. Check base_model_name_or_path in its adapter_config.json."
            )
    return model.eval()


def device_map(files: ModelFiles, dtype: str) -> torch.device | str:
    """One device, unless the weights need several cards. Under torchrun each process holds a whole copy.

    The cards of a spread model take turns, so spreading gains only room.
    """
    device = best_device()
    if device.type != "cuda" or torch.cuda.device_count() == 1 or "LOCAL_RANK" in os.environ:
        return device
    quantizer = quantizer_of(files, device)
    unpacked = replace(files.shape, weight_bits=16, bytes_per_weight=None)
    shape = files.shape if quantizer and stays_packed(quantizer) else unpacked
    any_card = Deployment(find_device("a100"))  # the size of weights is the same on all
    needed_bytes = weight_bytes(shape, any_card) * DTYPES[dtype].itemsize / 2
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return device if needed_bytes <= _WEIGHTS_SHARE_OF_A_CARD * free_bytes else "auto"


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Running out of GPU memory, and weights of the wrong shape, are both RuntimeErrors."""
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError, EOFError, SafetensorError, UnpicklingError) as error:
        raise InputError(f"Cannot load {what}: {one_line(error)}") from error


def _check_whole(files: ModelFiles, missing: Collection[str]) -> None:
    if missing:
        raise InputError(
            f"{files.source} lacks {len(missing)} of its weights, such as {min(missing)}. They would be random."
        )


def end_tokens(model: Any, processor: Any) -> list[int]:
    """The tokens that end an answer. Some generation configs leave out the tokenizer's own."""
    ends = model.generation_config.eos_token_id
    return sorted({processor.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None})
