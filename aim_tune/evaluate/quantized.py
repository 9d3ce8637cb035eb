"""What a quantized checkpoint needs on this machine. transformers' own quantizers tell, before any weights load."""

from copy import deepcopy
from typing import Any

import torch

from aim_tune.model_files import ModelFiles, one_line
from analytic.errors import InputError


def quantizer_of(files: ModelFiles, device: torch.device) -> Any:
    """None for plain weights. A scheme that transformers does not know is refused, since it would ignore the scales."""
    if not files.quantization:
        return None
    from transformers.quantizers import AutoHfQuantizer
    from transformers.utils import is_kernels_available

    try:
        quantizer = AutoHfQuantizer.from_config(deepcopy(files.quantization), pre_quantized=True)
        quantizer.validate_environment(device_map={"": device}, weights_only=True)
        # transformers would look for this one only in the first forward pass.
        if files.quantization.get("quant_method") == "fp8" and stays_packed(quantizer) and not is_kernels_available():
            raise ImportError("FP8 needs a package of GPU kernels: pip install 'transformers[kernels]'")
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The quantized weights of {files.source} cannot run here: {one_line(error)}") from error
    return quantizer


def stays_packed(quantizer: Any) -> bool:
    """False where transformers widens the weights to 16 bits, as it does to FP8 on older cards."""
    config = quantizer.quantization_config
    return config.quant_method != "compressed-tensors" and not getattr(config, "dequantize", False)
