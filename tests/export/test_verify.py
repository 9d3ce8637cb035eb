"""`aim-tune verify`, against a stand-in server that can be wrong in each way."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import transformers as hf

from aim_tune import Result, prepare
from aim_tune.evaluate.prompts import conversation
from aim_tune.export.write import export_run
from aim_tune.results.holdout import load_holdout
from aim_tune.verify.client import media_part
from aim_tune.verify.evidence import expectations
from tests.export.servers import free_port
from tests.tiny import VIDEO

KEY = "sk-very-secret"
TEXT_TOKENS, SEPARATORS, IMAGE_TOKENS = 20, 2, 80  # 80 × 60 pixels become a grid of 10 × 8


@pytest.fixture
def run(run_of, checkpoint):
    return run_of(checkpoint("qwen2_vl"), ratio=0.5, target="vllm")


@pytest.fixture
def server(run):
    """By default, vLLM with the run's export."""
    holdout = load_holdout(run)
    asked = [json.dumps(item.chat(media_part)) for item in holdout.items]
    state = SimpleNamespace(
        owner="vllm",
        visual=IMAGE_TOKENS // 2,
        fingerprint=export_run(run).manifest.id,
        answers=dict(zip(asked, (each.text for each in holdout.answers[Result.load(run).chosen.config]), strict=True)),
        probe=None,
        status=200,
        hangs=False,
        seen=[],
        headers=set(),
        busy=0,
    )
    release = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def send(self, text, status=200):
            state.seen.append((self.path, self.headers["Authorization"]))
            self.send_response(status)
            self.send_header("Retry-After", "0.01")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text.encode())

        def do_GET(self):
            if state.hangs:
                release.wait(30)
            elif state.status != 200:
                self.send(f"no such key: {self.headers['Authorization']}", state.status)
            else:
                self.send(json.dumps({"data": [{"id": "model", "owned_by": state.owner}]}))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.headers |= set(self.headers.values())
            if state.busy:
                state.busy -= 1
                return self.send("busy", 429)
            has_media = len(body["messages"][0]["content"]) > 1
            usage = {"prompt_tokens": TEXT_TOKENS + has_media * (SEPARATORS + state.visual)}
            if body.get("stream"):
                delta = {"content": state.answers.get(json.dumps(body["messages"]), "something else")}
                choices = [{"delta": {"reasoning_content": "Hm."}}, {"delta": delta}, {"finish_reason": "stop"}]
                chunks = [*({"choices": [choice]} for choice in choices), {"usage": usage}]
                lines = [json.dumps(chunk | {"system_fingerprint": state.fingerprint}) for chunk in chunks]
                self.send("".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]))
            elif "generation_config" in body and state.probe is None:
                self.send("unused model_kwargs", 400)
            else:
                self.send(json.dumps({"choices": [{"message": {"content": json.dumps(state.probe)}}], "usage": usage}))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        yield state
        release.set()
        http.shutdown()


def test_the_right_server_passes(run, server, command):
    code, output, errors = command("verify", run, "--url", f"{server.url}/v1/", "--concurrency", 3, "--json")
    assert output, errors
    verdict = json.loads(output)
    assert (code, verdict["passed"], verdict["agreement"], verdict["items"]) == (0, True, 100, 6)
    first = verdict["first_token"]
    assert (first["requests"], first["concurrency"], first["repeated_media"]) == (5, 3, 3)
    assert first["predicted_ms"] == Result.load(run).chosen.ttft_ms
    assert {path for path, _ in server.seen} == {"/v1/models", "/v1/chat/completions"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(visual=IMAGE_TOKENS, fingerprint="vllm-0.32"), "is unreduced"),
        (dict(visual=IMAGE_TOKENS // 4, fingerprint=""), "runs another setting"),
        (dict(fingerprint="aim-0123456789"), "runs another export"),
        (dict(answers={}), "of the answers agree"),
        (dict(owner="", visual=IMAGE_TOKENS, fingerprint=""), "is unreduced"),
    ],
)
def test_a_wrong_server_fails(run, server, command, changes, message):
    vars(server).update(changes)
    code, output, _ = command("verify", run, "--url", server.url)
    assert (code, message in output) == (1, True), output


@pytest.mark.parametrize(("visual", "own", "code"), [(40, True, 0), (80, True, 1), (40, False, 1)])
def test_a_transformers_export_is_judged_by_its_layers(run, server, command, visual, own, code):
    lengths = [TEXT_TOKENS + SEPARATORS + visual] * 6
    probe = {"id": server.fingerprint if own else "aim-0123456789", "setting": "", "tokens_per_layer": lengths}
    vars(server).update(owner="", visual=IMAGE_TOKENS, fingerprint="", probe=probe)
    assert command("verify", run, "--url", server.url)[0] == code


def test_a_server_that_always_gives_one_answer_fails_whatever_share_it_gets_right(run, server, command):
    assert len(set(server.answers.values())) > 1
    server.answers = dict.fromkeys(server.answers, next(iter(server.answers.values())))
    code, output, _ = command("verify", run, "--url", server.url, "--min-agreement", 1)
    assert code == 1 and "one answer to everything" in output


def test_all_of_a_fenced_answer_is_compared(run, server, command, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    stored, texts = json.loads((folder / "holdout.json").read_text()), [f'```json\n{{"c": {n}}}\n```' for n in range(6)]
    for each in stored["answers"]:
        each["texts"] = texts
    (folder / "holdout.json").write_text(json.dumps(stored))
    for served, expected in ((texts, (0, 100)), (texts[:1] * 6, (1, pytest.approx(100 / 6)))):
        server.answers = dict(zip(server.answers, served, strict=True))
        code, output, _ = command("verify", folder, "--url", server.url, "--json")
        assert (code, json.loads(output)["agreement"]) == expected


def test_a_busy_server_is_asked_again(run, server, command):
    server.busy = 2
    assert command("verify", run, "--url", server.url)[0] == 0


def test_only_our_own_variable_gives_the_key_and_it_is_never_shown(run, server, command, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-another-service")
    command("verify", run, "--url", server.url)
    assert {key for _, key in server.seen} == {None} and "for-another-service" not in server.headers

    monkeypatch.setenv("AIM_TUNE_API_KEY", KEY)
    server.status = 401
    code, output, errors = command("verify", run, "--url", server.url)
    assert (code, server.seen[-1][1]) == (2, f"Bearer {KEY}")
    assert KEY not in output + errors
    assert KEY not in command("verify", run, "--url", server.url.replace("//", f"//user:{KEY}@"))[2]
    monkeypatch.setenv("AIM_TUNE_API_KEY", f"{KEY}\nmore")
    assert KEY not in command("verify", run, "--url", server.url)[2]


def test_no_redirect_or_proxy_is_followed(run, server, command, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    server.status = 307
    code, _, errors = command("verify", run, "--url", server.url)
    assert (code, "Redirects are not followed" in errors, server.seen) == (2, True, [("/v1/models", None)])


def test_a_silent_or_absent_server_is_bad_input(run, server, command):
    server.hangs = True
    assert "Raise --timeout" in command("verify", run, "--url", server.url, "--timeout", 0.2)[2]
    assert "Is the server up" in command("verify", run, "--url", f"http://127.0.0.1:{free_port()}")[2]
    assert "--url must look like" in command("verify", run, "--url", "127.0.0.1:8000")[2]


@pytest.mark.parametrize("frames", [None, 6])
def test_a_video_is_expected_to_give_the_tokens_of_the_real_processor(run_of, checkpoint, frames):
    folder = run_of(checkpoint("qwen3_vl"), "video", ratio=0.5, frames=frames, target="vllm")
    result, item = Result.load(folder), load_holdout(folder).items[0]
    processor = hf.AutoProcessor.from_pretrained(checkpoint("qwen3_vl"))
    ids = prepare(processor, conversation(item), result.chosen.config)["input_ids"]
    assert {each.visual for each in expectations(item, result.chosen.config, result.costing)} == {
        int((ids == VIDEO).sum())
    }
