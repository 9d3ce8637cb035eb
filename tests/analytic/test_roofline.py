import pytest

from analytic.cost import Deployment, cost_of
from analytic.devices import find_device
from analytic.presets import PRESETS
from analytic.schedule import Setting
from studies.paper_costs import llm_viewer_table, paper_table


@pytest.mark.parametrize(
    ("model", "setting", "tflops", "ms"),
    [
        ("llava-ov-7b", Setting(), 99.63, 439.58),
        ("llava-ov-7b", Setting(0.25, 14, 22), 14.76, 55.03),
        ("llava-1.5-7b", Setting(0.125, 13, 21), 1.00, 8.98),
    ],
)
def test_presets_give_the_papers_headline_costs(model, setting, tflops, ms):
    preset = PRESETS[model]
    cost = cost_of(preset.shape, [preset.request], setting, Deployment(find_device("a100")))
    assert cost.llm_tflops == pytest.approx(tflops, abs=0.02)
    assert cost.roofline_ms == pytest.approx(ms, rel=0.01)


def test_every_paper_row_that_follows_from_its_setting_is_reproduced(shared_data):
    table = paper_table(shared_data)
    rows = table[table.follows == "yes"]
    assert len(rows) > 20
    assert (rows.our_tflops - rows.tflops).abs().max() <= 0.02
    assert rows.ms_error.abs().max() <= 0.01


def test_llm_viewers_outputs_are_reproduced(shared_data):
    table = llm_viewer_table(shared_data)
    assert len(table) == 48
    assert table[["tflops_error", "ms_error"]].abs().max().max() <= 0.001
