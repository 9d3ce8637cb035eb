"""The bytes of a checkpoint whose matrices differ in width, against counts made by hand."""

import pytest

from aim_tune.model_files import read_model
from analytic.configs import shape_from
from analytic.cost import Deployment
from analytic.devices import find_device
from analytic.errors import InputError
from analytic.memory import weight_bytes

A100 = find_device("a100")
LLAMA = dict(model_type="llama", num_hidden_layers=2, hidden_size=64, intermediate_size=256, vocab_size=100)
SQUARE, WIDE, TABLES = 64 * 64, 64 * 256, 2 * 2 * 100 * 64
"""A layer has four square matrices and three wide ones."""


def group(bits, *targets, **weights):
    return {"weights": {"num_bits": bits, **weights}, "targets": list(targets)}


def bytes_of(scheme, weight_bits=16):
    shape = shape_from(LLAMA | {"quantization_config": scheme}, {}, {})
    return weight_bytes(shape, Deployment(A100, weight_bits=weight_bits)) - TABLES


MIXED = {"config_groups": {"a": group(8, r"re:.*self_attn\..*"), "b": group(4, "Linear", group_size=128, type="int")}}


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        (MIXED, 8 * SQUARE + 6 * WIDE * (0.5 + 2 / 128)),
        (
            {"config_groups": {"a": group(4, "Linear", group_size=16, type="float")}, "ignore": ["*self_attn*"]},
            8 * SQUARE * 2 + 6 * WIDE * (0.5 + 1 / 16),
        ),
        ({"config_groups": {"a": group(8, "model.layers.1.mlp.down_proj")}}, (8 * SQUARE + 5 * WIDE) * 2 + WIDE),
        (
            {"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0", "mlp.gate"]},
            (4 * SQUARE + 3 * WIDE) * 3,
        ),
        ({"config_groups": {"a": {"weights": None, "targets": ["Linear"]}}}, (8 * SQUARE + 6 * WIDE) * 2),
    ],
    ids=["two widths", "attention left out", "one matrix", "one layer left out", "activations alone"],
)
def test_each_matrix_counts_at_its_own_width(scheme, expected):
    assert bytes_of(scheme) == pytest.approx(expected)


def test_asking_for_the_width_that_a_checkpoint_mostly_has_changes_nothing():
    assert bytes_of(MIXED, 4) == bytes_of(MIXED, 8) == bytes_of(MIXED)


def test_a_broken_pattern_is_refused():
    with pytest.raises(InputError, match="not in the layout"):
        bytes_of({"config_groups": {"a": group(4, "re:(")}})


def test_a_large_checkpoint_of_four_and_eight_bits(shared_data):
    shape = read_model(str(shared_data / "cases" / "mixed-4-8")).shape
    assert weight_bytes(shape, Deployment(A100)) / 1e9 == pytest.approx(24.5, abs=0.1)
