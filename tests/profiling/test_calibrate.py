import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from aim_tune.cli.app import app
from aim_tune.profiling import calibrate, probes
from analytic.cost import Deployment, predict
from analytic.devices import find_device
from analytic.hardware import AttentionFit, EagerFit, MatmulFit
from analytic.presets import PRESETS
from analytic.schedule import Setting
from analytic.shapes import Decoder, Tower

CPU = replace(
    find_device("l4"),
    kind="cpu",
    peak_tflops=0.4,
    float32_tflops=0.2,
    bandwidth_gbs=30,
    matmul=MatmulFit(60, 1.0, 0.55, 1.3, 0, 0.8),
    attention=AttentionFit(90, 0.4, 80, 0, 5, 0.3, 18),
    eager=EagerFit(11, 1.5, 1.1, 0, 0.4, 12, 6),
)


@pytest.mark.parametrize("truth", [CPU, find_device("h100"), find_device("l4")], ids=["cpu", "h100", "l4"])
def test_the_probes_determine_the_cost_of_a_far_larger_model(truth):
    """A simulated device is timed with 3% noise and a slow start, and the fit starts from another device's numbers."""
    suite = list(probes.Bench(torch.device("meta"), torch.bfloat16, probes.SIZES[truth.kind]).probes())
    exact_ms = np.concatenate([probe.predict_ms(truth) for probe in suite])
    assert len(exact_ms) == sum(len(probe.runs) for probe in suite)
    other = find_device("a100")
    start = replace(truth, matmul=other.matmul, attention=other.attention, eager=other.eager)
    found, _ = calibrate.fit_probes(
        start, suite, (exact_ms + 0.06) * np.random.default_rng(0).normal(1, 0.03, len(exact_ms))
    )
    preset, settings = PRESETS["llava-ov-7b"], [Setting(), Setting(0.25, 14, 22), Setting(0.02)]
    expected, got = (predict(preset.shape, [preset.request], settings, Deployment(each)) for each in (truth, found))
    for key in ("vision_ms", "prefill_ms", "decode_ms_per_token"):
        assert got[key] == pytest.approx(expected[key], rel=0.1)
    expected, got = (
        predict(preset.shape, [preset.request], settings, Deployment(each, batch_size=32)) for each in (truth, found)
    )
    assert got["decode_ms_per_token"] == pytest.approx(expected["decode_ms_per_token"], rel=0.1)


def test_calibrate_saves_a_device_that_cost_accepts(monkeypatch):
    small = probes.Sizes(
        (Decoder(1, 64, 96, 2, 1, 32, 99),), (8, 40), (Tower(1, 32, 64, 2, 768, ()),), ((1, 2),), ((2, 9),), 1
    )
    for kind in probes.SIZES:
        monkeypatch.setitem(probes.SIZES, kind, small)
    monkeypatch.setattr(calibrate, "_COPY_BYTES", 2**20)
    monkeypatch.setitem(calibrate._PEAK_SIDE, "cpu", 128)

    def run(command):
        return json.loads(CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False).stdout)

    saved = run("calibrate --name desk --seconds 1")
    assert find_device(saved["path"]) == find_device("desk")
    assert run("cost --device desk")["deployment"]["device_basis"].startswith("calibrated on")
