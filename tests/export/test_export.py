"""What `aim-tune export` writes, and what it refuses."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import transformers as hf

from aim_tune import AimConfig, Budget, Result, prepare, tune
from aim_tune.export.write import export_run
from tests.checkpoints import noise_image, save_checkpoint
from tests.export.servers import environment


@pytest.fixture
def merging(run_of, checkpoint):
    return run_of(checkpoint("qwen2_vl"), ratio=0.5, target="vllm")


def test_the_manifest_holds_what_was_measured(merging, tmp_path, command):
    code, output, _ = command("export", merging, "--out", tmp_path / "out", "--json")
    shown, run = json.loads(output), Result.load(merging)
    manifest = json.loads((tmp_path / "out" / "aim_manifest.json").read_text())
    assert code == 0
    assert manifest.items() <= shown.items()
    assert (manifest["target"], manifest["config"]["ratio"], manifest["format_version"]) == ("vllm", 0.5, 2)
    assert manifest["revision"] == run.provenance["revision"]
    assert manifest["quality"]["change"] == vars(run.chosen.holdout.agreement_change)
    assert manifest["versions"]["transformers"] == hf.__version__
    assert not list((tmp_path / "out").rglob("*.safetensors"))


def test_a_setting_that_prunes_is_refused_for_vllm_and_the_offer_works(run_of, checkpoint, tmp_path, command):
    run = Result.load(run_of(checkpoint("qwen2_vl"), fraction=0.8, trials=12))
    pruning = next(point for point in run.trials if point.config.l1)
    (folder := tmp_path / "a run").mkdir()
    (folder / "result.json").write_text(replace(run, chosen=pruning).to_json())
    (folder / "holdout.json").write_bytes(
        (run_of(checkpoint("qwen2_vl"), fraction=0.8, trials=12) / "holdout.json").read_bytes()
    )

    code, _, errors = command("export", folder, "--target", "vllm")
    assert (code, "cannot prune between layers" in errors) == (2, True)
    offer = shlex.split(errors.splitlines()[-1])
    assert command(*offer[1:])[0] == 0
    config = export_run(offer[-1]).manifest.config
    assert config.l1 is None
    assert f"setting for vLLM is {config}." in errors


def test_names_stay_text_in_the_script(run_of, tmp_path):
    model = save_checkpoint("qwen2_vl", tmp_path / "a 'model' $(touch ran)\n`touch ran`")
    (fake := tmp_path / "vllm").write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    fake.chmod(0o755)
    written = export_run(run_of(model, ratio=0.5, target="vllm"), out=tmp_path / "out; touch ran")
    words = [written.folder / "serve.sh", "--port", "1"]
    given = json.loads(subprocess.check_output(words, env=environment(PATH=str(tmp_path)), cwd=tmp_path))
    assert given == [*written.serve[1:], "--port", "1"]
    assert given[1] == str(model)


def test_a_copied_export_serves_itself(merging, tmp_path):
    (fake := tmp_path / "transformers").write_text('#!/bin/sh\nprintf %s "$2"')
    fake.chmod(0o755)
    written = export_run(merging, "transformers", tmp_path / "first")
    copy = shutil.copytree(written.folder, tmp_path / "a 'copy' $(touch ran)")
    (link := tmp_path / "link.sh").symlink_to(copy / "serve.sh")
    variables = environment(PATH=f"{tmp_path}:{os.defpath}")
    for script in (copy / "serve.sh", link, "./serve.sh"):
        assert subprocess.check_output([script], env=variables, cwd=copy, text=True) == str(copy.resolve())


@pytest.mark.parametrize("target", ["transformers", "vllm"])
def test_no_file_of_an_export_names_its_folder(merging, tmp_path, target):
    folder = export_run(merging, target, tmp_path / "export").folder
    assert [path.name for path in folder.rglob("*") if path.is_file() and str(folder) in path.read_text()] == []


def test_only_the_same_export_is_written_over(merging, tmp_path, command):
    assert [command("export", merging, "--out", tmp_path / "out")[0] for _ in range(2)] == [0, 0]
    assert "another export" in command("export", merging, "--target", "transformers", "--out", tmp_path / "out")[2]
    assert "holds other files" in command("export", merging, "--out", tmp_path)[2]
    assert "is a file" in command("export", merging, "--out", tmp_path / "out" / "serve.sh")[2]


def test_what_no_server_could_run_is_refused(run_of, checkpoint, merging, tmp_path, command):
    cases = {
        "no finished run": [tmp_path],
        "--target must be one of": [merging, "--target", "tgi"],
        "can only limit frames and image size": [merging, "--target", "sglang"],
        "this model is gemma3": [run_of(checkpoint("gemma3"), ratio=0.5), "--target", "vllm"],
        "takes none for smolvlm": [run_of(checkpoint("smolvlm"), "video", ratio=0.5, frames=2, target="vllm")],
    }
    for message, words in cases.items():
        code, _, errors = command("export", *words)
        assert (code, message in errors) == (2, True), errors


def test_the_plugin_needs_nothing_of_ours_and_exporting_needs_no_torch(merging, tmp_path):
    script = "import sys; from aim_tune.export.write import export_run; import aim_tune.verify.verdict\n"
    script += "export_run(*sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, merging, "vllm", tmp_path], check=True)
    for file in tmp_path.rglob("*.py"):
        assert not any(
            f"{word} {ours}" in file.read_text() for word in ("from", "import") for ours in ("aim_tune", "analytic")
        )


def test_area_limits_give_the_tokens_that_were_measured(run_of, checkpoint):
    run = run_of(checkpoint("qwen2_vl"), fraction=1.0, ratio=1.0, image_size=40, target="vllm")
    processor, image = hf.AutoProcessor.from_pretrained(checkpoint("qwen2_vl")), noise_image(0)
    chat = [{"role": "user", "content": [{"type": "image", "image": image}]}]
    measured = prepare(processor, chat, AimConfig(image_size=40))["image_grid_thw"].tolist()

    def flag(target, name):
        words = export_run(run, target).serve
        return json.loads(words[words.index(name) + 1])

    def grid(size):
        return processor.image_processor(image, size=size, return_tensors="pt")["image_grid_thw"].tolist()

    least, most = (64 * flag("llama.cpp", f"--image-{end}-tokens") for end in ("min", "max"))
    assert grid(flag("sglang", "--mm-process-config")["image"]["size"]) == measured
    assert grid({"shortest_edge": least, "longest_edge": most}) == measured
    assert grid(dict(processor.image_processor.size)) != measured


def test_an_area_limit_that_would_differ_is_refused(run_of, checkpoint, tmp_path, command):
    rows = [{"image": f"{n}.png", "question": "Is it red?"} for n in range(12)]
    for n in range(12):
        noise_image(n, [(80, 80), (160, 40)][n % 2]).save(tmp_path / f"{n}.png")
    (tmp_path / "mixed.json").write_text(json.dumps(rows))
    flags = dict(ratio=1.0, image_size=40, target="vllm", budget=Budget(fraction=1))
    tune(checkpoint("qwen2_vl"), tmp_path / "mixed.json", out=tmp_path / "run", **flags)
    assert "mix of shapes" in command("export", tmp_path / "run", "--target", "llama.cpp")[2]


def test_sglang_gets_the_number_of_frames(run_of, checkpoint):
    run = run_of(checkpoint("qwen2_vl"), "video", fraction=1.0, ratio=1.0, frames=4, target="vllm")
    words = export_run(run, "sglang").serve
    assert json.loads(words[words.index("--mm-process-config") + 1])["video"]["nframes"] == 4
