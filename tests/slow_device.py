"""A device so slow that even a tiny model's arithmetic is most of its time."""

import json
from dataclasses import asdict, replace

from analytic.devices import find_device


def save_slow_device(path):
    device = replace(find_device("a100"), name=path.stem, peak_tflops=1e-5, float32_tflops=1.0, sms=1)
    path.write_text(json.dumps(asdict(device)))
    return str(path)
