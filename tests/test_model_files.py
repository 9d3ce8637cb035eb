import json
import os
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from aim_tune.model_files import question_tokens, read_model
from analytic.errors import InputError
from analytic.presets import PRESETS
from tests.tiny import CONFIGS


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen2_vl", **CONFIGS["qwen2_vl"]}))
    return tmp_path


def test_a_preset_needs_no_files():
    files = read_model("LLaVA-OV-7B")
    assert (files.shape, files.source) == (PRESETS["llava-ov-7b"].shape, "llava-hf/llava-onevision-qwen2-7b-ov-hf")


def test_a_folder_is_known_by_what_is_loaded_from_it(folder, tmp_path_factory):
    weights = folder / "model.safetensors"
    weights.write_bytes(bytes(2**26 + 2**20))
    os.utime(weights, ns=(1, 1))
    before = read_model(str(folder)).revision
    for name in ("README.md", "notes.txt", "results.json"):
        (folder / name).write_text("{}")
    (folder / "config.json").touch()
    assert read_model(str(folder / "config.json")).revision == before
    assert read_model(str(shutil.copytree(folder, tmp_path_factory.mktemp("far") / "copy"))).revision == before
    with weights.open("r+b") as file:
        file.seek(30_000)
        file.write(b"1")
    os.utime(weights, ns=(1, 1))
    assert read_model(str(folder)).revision != before


def test_nested_processor_settings_win_and_video_falls_back_to_the_images(folder):
    assert not read_model(str(folder)).has_processor
    (folder / "preprocessor_config.json").write_text('{"min_pixels": 64, "max_pixels": 999}')
    (folder / "processor_config.json").write_text('{"image_processor": {"min_pixels": 64, "max_pixels": 555}}')
    scheme = read_model(str(folder)).shape.preprocessing
    assert (scheme.image_pixels, scheme.video_pixels) == ((64, 555), (64, 999))


def test_text_and_its_template_are_counted_without_truncation(folder):
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.enable_truncation(2)
    words.save(str(folder / "tokenizer.json"))
    template = "{% for m in messages %}{{ m.role }} said {{ m.content[0].text }}{% endfor %} bot says"
    template += " {% generation %}x{% endgeneration %}"
    (folder / "chat_template.jinja").write_text(template)
    assert question_tokens(read_model(str(folder)), ["one two three", ""]) == [5 + 3, 5]


@pytest.mark.parametrize("name", ["", "llava", "./no/such/folder", "/no/such", "a/b/c"])
def test_an_unknown_model_is_refused_with_the_choices(name):
    with pytest.raises(InputError, match="llava-ov-7b"):
        read_model(name)


@pytest.mark.parametrize(
    ("content", "message"), [("{", "not valid JSON"), ("[]", "one JSON object"), ("{}", "no config")]
)
def test_a_broken_config_is_explained(folder, content, message):
    (folder / "config.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_model(str(folder))


@pytest.mark.real_model
def test_a_hub_model_is_pinned_and_counts_text_as_its_processor_does():
    from transformers import AutoProcessor

    files, question = read_model("HuggingFaceTB/SmolVLM-256M-Instruct"), "Is there a giraffe?"
    assert (len(files.revision), files.shape.layers) == (40, 30)
    messages = [{"role": "user", "content": [{"type": "text", "text": question}]}]
    ids = AutoProcessor.from_pretrained(files.source).apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True
    )
    assert question_tokens(files, [question]) == [len(ids[0])]
