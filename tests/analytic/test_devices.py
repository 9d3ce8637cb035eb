import csv
import json
from dataclasses import asdict, replace

import pytest
from pydantic import TypeAdapter

from analytic.device_files import devices_folder
from analytic.devices import DATASHEETS, find_device, known_devices
from analytic.errors import InputError
from analytic.hardware import Device

SPELLINGS = {
    "a100": ["A100", " a100 ", "A100 40GB", "NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB", "a-100"],
    "a100-80gb": ["a100_80GB", "A100 80 GB", "a100-80", "a100-80g", "NVIDIA A100-SXM4-80GB"],
    "a100-80gb-pcie": ["NVIDIA A100 80GB PCIe"],
    "h100": ["NVIDIA H100 80GB HBM3", "h100-sxm5"],
    "h100-pcie": ["NVIDIA H100 PCIe"],
    "h200": ["NVIDIA H200"],
    "t4": ["Tesla T4"],
    "v100": ["Tesla V100-SXM2-32GB"],
    "v100-16gb": ["Tesla V100-SXM2-16GB"],
    "l4": ["NVIDIA L4"],
    "rtx-4090": ["NVIDIA GeForce RTX 4090", "4090", "rtx4090"],
    "rtx-pro-6000": ["NVIDIA RTX PRO 6000 Blackwell Server Edition"],
    "a10": ["NVIDIA A10", "A10 24GB"],
    "a10g": ["NVIDIA A10G"],
    "a800": ["NVIDIA A800-SXM4-80GB"],
    "l40": ["NVIDIA L40"],
    "rtx-a6000": ["NVIDIA RTX A6000", "a6000"],
    "rtx-6000-ada": ["NVIDIA RTX 6000 Ada Generation"],
    "h20": ["NVIDIA H20"],
    "h100-nvl": ["NVIDIA H100 NVL"],
    "h800": ["NVIDIA H800"],
    "gh200": ["NVIDIA GH200 480GB", "GH200 96GB"],
    "b300": ["NVIDIA B300 SXM6 AC"],
    "mi300x": ["AMD Instinct MI300X"],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_names_are_forgiving(name):
    assert {find_device(typed).name for typed in SPELLINGS[name]} == {name}


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "H800 PCIe",
        "H20-3e",
        "H200 NVL",
        "RTX 6000",
        "GH200 144GB",
        "RTX 4090 Laptop GPU",
        "RTX 3090 Ti",
        "a100-20gb",
    ],
)
def test_a_different_card_is_not_taken_for_its_namesake(typed):
    with pytest.raises(InputError, match=r"Unknown device.*calibrate"):
        find_device(typed)


def test_every_datasheet_row_is_known_by_its_printed_name(shared_data):
    with (shared_data / "gpu" / "datasheets.csv").open() as file:
        for row in csv.DictReader(file):
            device = find_device(row["device"])
            published = [float(row[key]) for key in ("dense_16bit_tflops", "bandwidth_gbs", "memory_gb", "sms")]
            assert [device.peak_tflops, device.bandwidth_gbs, device.memory_gb, device.sms] == published


def test_a_device_says_when_it_borrows():
    assert find_device("h100").basis.startswith("fitted")
    assert find_device("l4").basis == "borrowed from l40s"
    assert find_device("l4").matmul == find_device("l40s").matmul


def test_devices_survive_storage():
    adapter = TypeAdapter(Device)
    for device in known_devices():
        assert adapter.validate_json(adapter.dump_json(device)) == device


def test_a_saved_device_is_found_and_listed():
    mine = replace(find_device("l4"), name="my-box", memory_gb=3.5)
    devices_folder().mkdir(parents=True, exist_ok=True)
    (devices_folder() / "my-box.json").write_text(json.dumps(asdict(mine)))
    assert find_device("My Box") == mine
    assert known_devices()[len(DATASHEETS) :] == [mine]


def test_a_typed_file_may_be_loose_about_case_and_spacing(tmp_path):
    path = tmp_path / "Edge.TOML"
    path.write_text('\ufeffPeak-TFLOPS = 50\n"bandwidth GBs" = "400"\nMEMORY_GB = 12\nlike = "NVIDIA L4"\n')
    device = find_device(path)
    assert (device.name, device.peak_tflops, device.bandwidth_gbs, device.memory_gb) == ("Edge", 50, 400, 12)
    assert (device.matmul, device.basis) == (find_device("l40s").matmul, "borrowed from l40s")


def test_a_file_may_change_one_figure_of_a_known_device(tmp_path):
    path = tmp_path / "half.json"
    path.write_text('{"like": "h100", "memory_gb": 40}')
    assert find_device(path) == replace(find_device("h100"), name="half", memory_gb=40, basis="borrowed from h100")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[1]", "one object"),
        ({"peak_tflops": 1}, "lacks bandwidth_gbs, memory_gb"),
        ({"like": "l4", "tflops": 1}, "unknown key 'tflops'"),
        ({"like": "l4", "memory_gb": "24 GB"}, "memory_gb: .*number"),
        ({"like": "l4", "memory_gb": 0}, "memory_gb must be a positive"),
        ({"like": "l4", "peak_tflops": float("nan")}, "peak_tflops must be a positive"),
        ({"like": "abacus"}, "`like` must be one of"),
        ({"like": "l4", "format_version": 2}, "Upgrade"),
        ({"matmul": {}}, "required"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=message):
        find_device(path)
