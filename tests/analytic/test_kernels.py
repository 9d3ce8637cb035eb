from dataclasses import asdict, replace

import numpy as np
import pytest

from analytic import kernels
from analytic.devices import DATASHEETS, find_device
from analytic.fitting import MATMUL, fit
from studies import cost_accuracy, fit_devices, gpu_measurements


@pytest.mark.parametrize("name", ["a100-80gb", "h100", "h200"])
def test_kernels_left_out_of_the_fit_are_predicted(shared_data, name):
    assert np.median(np.abs(cost_accuracy.gemm_errors(shared_data, name))) <= 0.07
    assert np.median(np.abs(cost_accuracy.attention_errors(shared_data, name))) <= 0.10


def test_whole_models_left_out_of_the_fit_are_predicted(shared_data):
    assert np.median(np.abs(cost_accuracy.whole_model_errors(shared_data))) <= 0.15


def test_decoding_left_out_of_the_fit_is_predicted_where_the_cache_is_the_limit():
    rows = cost_accuracy.decode_errors().query("not fitted and batch >= 8 and model.str.contains('13b')")
    assert len(rows) == 5
    assert rows.error.abs().max() <= 0.10


def test_the_shipped_numbers_are_what_the_fit_gives(shared_data):
    shipped = find_device("a100-80gb")
    device = fit_devices.fit_gemm(shipped, gpu_measurements.read(shared_data, "gemm", shipped.name))
    device = fit_devices.fit_attention(device, gpu_measurements.read(shared_data, "attention", shipped.name))
    device = fit_devices.fit_whole_models(device, gpu_measurements.read(shared_data, "end_to_end"))
    for part in ("matmul", "attention", "eager"):
        assert asdict(device)[part] == pytest.approx(asdict(shipped)[part], rel=0.03, abs=0.005)


@pytest.mark.parametrize("name", DATASHEETS)
def test_no_product_beats_the_datasheet_or_gets_cheaper_with_more_rows(name):
    device, rows = find_device(name), np.arange(1, 5000)
    for inputs, outputs in [(576, 192), (3584, 18944)]:
        ms = kernels.matmul(device, rows, inputs, outputs).elapsed_ms(device, eager=False)
        assert (ms > 2 * rows * inputs * outputs / device.peak_tflops / 1e9).all()
        assert (ms > 2 * inputs * outputs / device.bandwidth_gbs / 1e6).all()
        assert (np.diff(ms) > 0).all()


def test_a_window_and_causality_save_the_scores_that_they_mask():
    device = find_device("a100")
    full, causal, windowed = (
        kernels.attention(device, 65536, 32, 8, 128, causal=causal, window=window).arithmetic_ms
        for causal, window in [(False, 0), (True, 0), (True, 4096)]
    )
    assert causal / full == pytest.approx(1 / 2, rel=0.02)
    assert windowed / full == pytest.approx(4096 / 65536, rel=0.05)


def test_a_cpu_pays_for_reading_the_keys_again_for_each_block_of_queries():
    plain = replace(find_device("l4"), kind="cpu")
    rereading = replace(plain, attention=replace(plain.attention, reread_rows=16))
    lengths = np.array([191, 192, 767, 768])  # either side of PyTorch's changes to blocks of 64 and of 256
    slow, fast = (kernels.attention(each, lengths, 12, 12, 64, causal=False) for each in (rereading, plain))
    assert slow.arithmetic_ms / fast.arithmetic_ms == pytest.approx([48 / 32, 80 / 64, 80 / 64, 272 / 256])


def test_appending_to_the_cache_is_limited_by_the_sms_or_by_memory():
    device = find_device("a100-80gb")
    plain_ms = kernels.passes(device, 1e9, 0).memory_ms

    def concatenate_ms(gbs_per_sm):
        return kernels.concatenate(
            replace(device, eager=replace(device.eager, concat_gbs_per_sm=gbs_per_sm)), 1e9
        ).memory_ms

    assert concatenate_ms(2) == pytest.approx(1000 / (2 * 108))
    assert concatenate_ms(1000) == concatenate_ms(None) == plain_ms


def test_fitting_recovers_a_device_from_timings_with_outliers():
    truth, rng = find_device("h100"), np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(64), np.log(16384), (3, 400))).round()

    def predict_ms(device):
        return kernels.matmul(device, *sizes).elapsed_ms(device, eager=False)

    measured = predict_ms(truth) * np.where(np.arange(400) % 20, 1, 3)
    found = fit(replace(truth, matmul=find_device("l40s").matmul), MATMUL, predict_ms, measured)
    assert predict_ms(found) == pytest.approx(predict_ms(truth), rel=0.02)
