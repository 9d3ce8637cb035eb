import json

import pytest
from PIL import Image

from aim_tune.data.video import encode_video


@pytest.fixture
def put_image(tmp_path):
    """Write an image under tmp_path. Its width tells it from the others."""

    def put(name, width=16):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (width, 8), "red").save(path)
        return path

    return put


@pytest.fixture
def put_video(tmp_path):
    """Write a video of 4 frames a second under tmp_path. Its length tells it from the others."""

    def put(name, frames=4):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_video((Image.new("RGB", (16, 16), (8 * i,) * 3) for i in range(frames)), (16, 16), 4))
        return path

    return put


@pytest.fixture
def put_file(tmp_path, put_image):
    """Write text, a JSON document or JSONL rows beside an image named a.png."""
    put_image("a.png")

    def put(content, name="rows.jsonl"):
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content) if name.endswith("l") else json.dumps(content)
        path = tmp_path / name
        path.write_bytes(content.encode())
        return path

    return put
