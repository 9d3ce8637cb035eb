"""SDPA reads torch's switches when it is called, so their state at each call shows whether a GPU could pick cuDNN."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
from torch.backends.cuda import cudnn_sdp_enabled, flash_sdp_enabled, math_sdp_enabled, mem_efficient_sdp_enabled
from torch.nn.attention import SDPBackend, sdpa_kernel

from aim_tune import AimConfig, apply
from tests.runtime.test_contract import CONFIG, DOWNSCALED, EVERY_STEP
from tests.tiny import tiny_inputs, tiny_model, tiny_prompt

ALL = {"cudnn", "flash", "efficient", "math"}


def backends():
    switches = dict(
        cudnn=cudnn_sdp_enabled, flash=flash_sdp_enabled, efficient=mem_efficient_sdp_enabled, math=math_sdp_enabled
    )
    return {name for name, is_on in switches.items() if is_on()}


@pytest.fixture
def seen(monkeypatch):
    """The backends that each call of SDPA may choose from."""
    calls, attend = [], torch.nn.functional.scaled_dot_product_attention

    def watched(*args, **kwargs):
        calls.append(backends())
        return attend(*args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    return calls


def llava():
    return tiny_model("llava"), tiny_inputs("llava", tiny_prompt("llava", 2, "image", 3))


def test_no_attention_of_a_request_may_choose_cudnn(model, family, seen):
    inputs = tiny_inputs(family, tiny_prompt(family, 2, "image", 3))
    for config in (CONFIG, EVERY_STEP, DOWNSCALED):
        with apply(model, config):
            model.generate(**inputs, max_new_tokens=2)
            assert backends() == ALL
    assert seen and all(each == ALL - {"cudnn"} for each in seen)


def test_nor_may_the_encoder_alone_though_the_stock_model_may(seen):
    model, inputs = llava()
    with apply(model, AimConfig(encoder_ratio=0.55)):
        model.base_model.get_image_features(inputs["pixel_values"])
    assert seen == [ALL - {"cudnn"}] * 2
    seen.clear()
    model(**inputs)
    assert seen and all(each == ALL for each in seen)


@pytest.mark.parametrize("chosen", [[SDPBackend.MATH], [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]])
def test_a_callers_own_choice_stands(seen, chosen):
    with torch.device("cpu"):  # A GPU's flash and cuDNN kernels take no float32.
        model, inputs = llava()
    with sdpa_kernel(chosen), apply(model, CONFIG):
        before = backends()
        model(**inputs)
        assert seen and all(each == before for each in [*seen, backends()])


def test_an_exception_leaves_the_switch_as_it_was():
    model, inputs = llava()
    model.get_decoder().layers[1].register_forward_hook(lambda *_: 1 / 0)
    with apply(model, CONFIG):
        with pytest.raises(ZeroDivisionError):
            model(**inputs)
        assert backends() == ALL


def test_a_thread_that_finishes_first_does_not_turn_it_on_for_another(seen):
    (first, inputs), (second, _) = llava(), llava()
    first_started, second_started, first_ended = Event(), Event(), Event()

    def pause(model, tell, wait_for):
        def hook(*_):
            tell.set()
            assert wait_for.wait(60)

        model.get_decoder().layers[0].register_forward_pre_hook(hook)

    pause(first, first_started, second_started)
    pause(second, second_started, first_ended)
    with apply(first, CONFIG), apply(second, CONFIG), ThreadPoolExecutor(2) as pool:
        earlier = pool.submit(first, **inputs)
        assert first_started.wait(60)
        later = pool.submit(second, **inputs)
        earlier.result()
        first_ended.set()
        later.result()
    assert seen and all("cudnn" not in each for each in seen)
    assert backends() == ALL
