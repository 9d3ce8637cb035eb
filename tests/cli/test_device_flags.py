from dataclasses import replace
from unittest.mock import patch

import pytest
import typer
from typer.testing import CliRunner

from aim_tune import Budget, tune
from aim_tune.cli import options
from aim_tune.cli.app import app
from analytic.devices import find_device
from analytic.errors import InputError


def read(annotation, flags):
    received = []

    def command(serving: annotation):
        received.append(serving)

    program = typer.Typer()
    program.command()(options.with_groups(command))
    CliRunner().invoke(program, flags.split(), catch_exceptions=False)
    return received[0]


def test_each_device_gets_its_own_price_and_the_shared_flags():
    flags = "--device l4 --price-per-hour 0.8 --batch-size 4 --device h100 --price-per-hour 3"
    assert read(options.ServingFlagsByDevice, flags) == [
        {"device": "l4", "price_per_hour": 0.8, "batch_size": 4},
        {"device": "h100", "price_per_hour": 3.0, "batch_size": 4},
    ]


def test_what_was_not_given_is_left_out():
    assert read(options.ServingFlagsByDevice, "") == [{}]
    assert read(options.ServingFlagsByDevice, "--price-per-hour 2") == [{"price_per_hour": 2.0}]
    assert read(options.ServingFlags, "--device l4") == {"device": "l4"}


@pytest.mark.parametrize(("devices", "prices"), [(2, 1), (1, 2), (0, 2), (3, 2)])
def test_prices_that_do_not_pair_with_the_devices_are_refused(devices, prices):
    with pytest.raises(InputError, match="one --price-per-hour for each --device"):
        read(options.ServingFlagsByDevice, "--device l4 " * devices + "--price-per-hour 1 " * prices)


def test_a_search_refuses_several_devices():
    with pytest.raises(InputError, match="plans for one --device"):
        CliRunner().invoke(app, ["--device", "l4", "--device", "h100"], catch_exceptions=False)


@pytest.mark.parametrize("words", ["cost", "--budget-tflops 15", "select RUN", "plot RUN"])
def test_every_command_measures_the_device_local_on_first_use(command, tmp_path, words):
    tune(budget=Budget(tflops=15), out=tmp_path / "RUN")
    here = replace(find_device("l4"), name="local")
    with patch("aim_tune.profiling.calibrate.calibrate", return_value=(here, 0.0)) as calibrate:
        assert [command(*words.split(), "--device", "Local")[0] for _ in range(2)] == [0, 0]
    assert calibrate.call_count == 1 and find_device("local") == here


def test_the_library_says_how_to_measure_the_device_local():
    with pytest.raises(InputError, match=r"not measured yet.*Run `aim-tune calibrate`"):
        find_device("local")
