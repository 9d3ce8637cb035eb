"""Flash attention: the real kernel where it is installed, and transformers' own glue around a stand-in anywhere."""

import pytest
import torch
from transformers import modeling_flash_attention_utils as glue
from transformers.utils import is_flash_attn_2_available

from aim_tune import InputError, apply
from tests.runtime.test_contract import CONFIG, close, ragged, step_logits
from tests.tiny import tiny_inputs, tiny_model


def dense(q, k, v, softmax_scale=None, causal=False, **_):
    """Flash attention's documented result: [batch, tokens, heads, size], the causal mask aligned bottom right."""
    seen = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(k.shape[1] - q.shape[1]) if causal else None
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, seen, scale=softmax_scale, enable_gqa=True).transpose(1, 2)


def varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale=None, causal=False):
    queries, keys = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    rows = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
    return torch.cat([dense(*(each[None] for each in row), softmax_scale, causal)[0] for row in rows])


def use_stand_in(decoder, monkeypatch):
    def kernels(name):
        assert name == "flash_attention_2"
        options = glue._lazy_define_process_function(varlen)
        return (dense, varlen, None, glue._pad_input, glue._unpad_input), (options, None)

    monkeypatch.setattr(glue, "lazy_import_flash_attention", kernels)
    decoder.config._attn_implementation = "flash_attention_2"


@pytest.mark.parametrize("rows", [1, 3])
def test_the_flash_path_equals_sdpa(model, family, rows, monkeypatch):
    inputs = tiny_inputs(family, *ragged(family)[:rows])
    with apply(model, CONFIG):
        expected = step_logits(model, inputs)
    use_stand_in(model.get_decoder(), monkeypatch)
    with apply(model, CONFIG):
        if family.startswith("gemma"):
            with pytest.raises(InputError, match="takes no mask"):
                model(**inputs)
        else:
            close(step_logits(model, inputs), expected)


@pytest.mark.skipif(not is_flash_attn_2_available(), reason="needs CUDA and flash-attn")
def test_the_real_kernel_agrees_with_sdpa():
    inputs, logits = tiny_inputs("llava", *ragged("llava")), []
    for attention in ("sdpa", "flash_attention_2"):
        model = tiny_model("llava", attention).half()
        with apply(model, type(CONFIG)(0.6, 2, 6, "random")):
            logits.append(model(**inputs).logits[:, -1])
    torch.testing.assert_close(*logits, rtol=0.02, atol=0.02)
