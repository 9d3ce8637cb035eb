"""The options that vLLM needs, and those under which it would run something other than what was measured."""

import json
from typing import Any

from aim_tune.export.manifest import Manifest
from analytic.errors import InputError
from analytic.families import FAMILIES, VLLM_FAMILIES


def architecture(manifest: Manifest) -> str:
    return f"Aim{manifest.id.removeprefix('aim-')}ForConditionalGeneration"


def required_options(manifest: Manifest) -> dict[str, Any]:
    """The server's options that are part of the setting. The command gives them, and the model checks them."""
    options: dict[str, Any] = {}
    if FAMILIES[manifest.model_type].own_size and manifest.config.image_size:
        options["mm_processor_kwargs"] = {"size": {"longest_edge": manifest.config.image_size}}
    if VLLM_FAMILIES[manifest.model_type].video:
        options["media_io_kwargs"] = {"video": {"video_backend": manifest.id}}
    return options


def check_server(manifest: Manifest, server: Any) -> None:
    model, media, parallel = server.model_config, server.model_config.multimodal_config, server.parallel_config
    # vLLM resolves a branch to its commit, but the value still reads as the branch.
    manifest.check_model(model.model, getattr(model.revision, "resolved", model.revision))

    required = required_options(manifest)
    for name, value in required.items():
        given = getattr(media, name) or {}
        if any(given.get(key) != part for key, part in value.items()):
            raise InputError(f"This export was measured with --{name.replace('_', '-')} '{json.dumps(value)}'. Add it.")

    allowed = {"device", *required.get("mm_processor_kwargs", ())}
    keeps_positions = FAMILIES[manifest.model_type].mrope and manifest.config.ratio < 1
    in_encoder = manifest.config.encoder_ratio < 1
    conflicts = {
        "--mm-processor-kwargs of your own": {*(media.mm_processor_kwargs or ())} - allowed,
        "--video-pruning-rate, which is another method": media.is_multimodal_pruning_enabled(),
        "--enable-mm-embeds, whose inputs have no frames": media.enable_mm_embeds,
        "cudagraph_mm_encoder, which skips the reduction": server.compilation_config.cudagraph_mm_encoder,
        "--enable-lora, which makes another model": server.lora_config is not None,
        # The encoder step changes the blocks' inputs from Python, for a whole batch, and adds to their logits.
        "compile_mm_encoder": in_encoder and server.compilation_config.compile_mm_encoder,
        "--mm-encoder-tp-mode data": in_encoder and media.mm_encoder_tp_mode == "data",
        "--mm-encoder-attn-dtype fp8": in_encoder and media.mm_encoder_attn_dtype == "fp8",
        # The survivors' rows and columns are known only to the model, in the process that embeds the whole step.
        "--pipeline-parallel-size": keeps_positions and parallel.pipeline_parallel_size > 1,
        "micro-batching": keeps_positions and parallel.use_ubatching,
        "--speculative-config": keeps_positions and server.speculative_config is not None,
        "--enable-prompt-embeds": keeps_positions and model.enable_prompt_embeds,
    }
    if found := [name for name, is_on in conflicts.items() if is_on]:
        raise InputError(f"This AIM export cannot run with {'; or '.join(found)}. Start vLLM without that.")
