"""The manual's commands and Python, run with a tiny model in place of the real ones."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import transformers as hf
from typer.main import get_command

from aim_tune import AimConfig, Budget, prepare, tune
from aim_tune.cli.app import COMMANDS, app
from aim_tune.export.write import export_run
from analytic.device_files import devices_folder
from tests.checkpoints import noise_image, noise_video, save_slice
from tests.slow_device import save_slow_device

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
LINES = [
    *(line for text in PAGES.values() for line in re.findall(r"^(?: {4}|.* && )?aim-tune (.*)", text, re.MULTILINE)),
    *(f"{name} {example}" for group in COMMANDS.values() for name, (_, example) in group.items()),
]
SCRIPTS = {
    f"{path.name}-{number}": block
    for path, text in PAGES.items()
    for number, block in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
}
HUB_ID = re.compile(r"\b(?:HuggingFaceTB|llava-hf|Qwen)/[\w.-]+")
# These need a server, an idle minute or a benchmark. Tests of their own run them, and here their flags are checked.
ONLY_PARSED = re.compile(r"^verify|^calibrate|nextqa")


@pytest.fixture(scope="module")
def example(checkpoint, tmp_path_factory):
    """A folder with the files that the manual speaks of."""
    folder = tmp_path_factory.mktemp("example")
    save_slice(folder, media=4).rename(folder / "val.jsonl")
    shutil.copy(folder / "val.jsonl", folder / "test.jsonl")
    save_slice(folder / "photos", media=2).unlink()
    (folder / "clip.mp4").write_bytes(noise_video(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIM_TUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        flags = dict(budget=Budget(fraction=0.9), target="vllm", trials=2, out=folder / "RUN")
        tune(checkpoint("qwen2_vl"), folder / "val.jsonl", **flags)
    return folder


@pytest.fixture(autouse=True)
def in_example(example, private_modules, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example, tmp_path, dirs_exist_ok=True))
    monkeypatch.setattr("aim_tune.search.study.TRIALS", 2)
    save_slow_device(devices_folder() / "local.json")
    monkeypatch.setattr("aim_tune.data.demo._DEFAULT_ITEMS", {"image": 8})


@pytest.mark.parametrize("line", dict.fromkeys(LINES))
def test_the_command_works(line, command, checkpoint):
    words = shlex.split(HUB_ID.sub(str(checkpoint("qwen2_vl")), line), comments=True)
    if ONLY_PARSED.search(line):
        assert get_command(app).commands[words[0]].make_context(words[0], words[1:]).params
    else:
        status, out, error = command(*words)
        assert status == 0 and out, error


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_python_works(name, checkpoint):
    folder = checkpoint("qwen2_vl")
    model, processor = hf.AutoModelForImageTextToText.from_pretrained(folder), hf.AutoProcessor.from_pretrained(folder)
    content = [{"type": "image", "image": noise_image(0)}, {"type": "text", "text": "What?"}]
    chat = [{"role": "user", "content": content}]
    if "load(" in SCRIPTS[name] and "tune(" not in SCRIPTS[name]:
        shutil.copytree("RUN", "my-run")
    export_run("RUN", "transformers", "export")
    known = dict(model=model, processor=processor, chat=chat, inputs=prepare(processor, chat, AimConfig()))
    known |= {each: getattr(hf, each) for each in ("AutoModelForImageTextToText", "AutoProcessor", "pipeline")}
    exec(HUB_ID.sub(str(folder), SCRIPTS[name]), scope := known | {"AimConfig": AimConfig})
    assert scope.keys() > known.keys()


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            page = (path.parent / target).resolve() if target else path
            assert page.is_file(), (path.name, target)
            headings = re.findall(r"^#+ (.*)", PAGES.get(page, ""), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
