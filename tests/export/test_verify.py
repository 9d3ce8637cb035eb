"""`aim-tune verify`, against a stand-in server that can be wrong in each way."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import transformers as hf

from aim_tune import InputError, Result, prepare
from aim_tune.evaluate.prompts import conversation
from aim_tune.export.write import export_run
from aim_tune.results.holdout import load_holdout
from aim_tune.verify.client import media_part
from aim_tune.verify.evidence import expectations
from aim_tune.verify.verdict import verify_server
from tests.export.servers import free_port
from tests.tiny import VIDEO

KEY = "sk-very-secret"
TEXT_TOKENS, SEPARATORS, IMAGE_TOKENS = 20, 2, 80  # 80 × 60 pixels become a grid of 10 × 8


@pytest.fixture
def run(run_of, checkpoint):
    return run_of(checkpoint("qwen2_vl"), ratio=0.5, target="vllm")


@pytest.fixture
def server(run):
    with stand_in(run) as state:
        yield state


@pytest.fixture
def stock(run):
    with stand_in(run) as state:
        state.visual, state.fingerprint = IMAGE_TOKENS, "vllm-0.32"
        yield state


@contextmanager
def stand_in(run):
    """By default, vLLM with the run's export. Like vLLM, it knows an image by its `uuid`, or else by its content."""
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
        busy=[],
        bodies=[],
        images=[],
        reasoning="Hm.",
        finish="stop",
        on_stream=lambda: None,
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
                return self.send("busy", state.busy.pop())
            state.bodies.append(body)
            images = [part for part in body["messages"][0]["content"] if part["type"] == "image_url"]
            state.images += [part.pop("uuid", part["image_url"]["url"]) for part in images]
            usage = {"prompt_tokens": TEXT_TOKENS + len(images) * (SEPARATORS + state.visual), "completion_tokens": 4}
            if body.get("stream"):
                state.on_stream()
                delta = {"content": state.answers.get(json.dumps(body["messages"]), "something else")}
                thought = {"reasoning_content": state.reasoning}
                choices = [{"delta": thought}, {"delta": delta}, {"finish_reason": state.finish}]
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
        try:
            yield state
        finally:
            release.set()
            http.shutdown()


def with_answers(run, tmp_path, texts, cut=False, label=None):
    """A copy of the run in which the tuner gave these answers."""
    folder = shutil.copytree(run, tmp_path / "run")
    stored = json.loads((folder / "holdout.json").read_text())
    for each in stored["answers"]:
        each.update(texts=texts, cut=[cut] * len(texts))
    for item in stored["items"] if label else ():
        item.update(answers=[label], metric="yes-no")
    (folder / "holdout.json").write_text(json.dumps(stored))
    return folder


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
    texts = [f'```json\n{{"c": {n}}}\n```' for n in range(6)]
    folder = with_answers(run, tmp_path, texts)
    for served, expected in ((texts, (0, 100)), (texts[:1] * 6, (1, pytest.approx(100 / 6)))):
        server.answers = dict(zip(server.answers, served, strict=True))
        code, output, _ = command("verify", folder, "--url", server.url, "--json")
        assert (code, json.loads(output)["agreement"]) == expected


def test_a_busy_or_failing_server_is_asked_again_and_the_tries_are_counted(run, server):
    server.busy, later = [429, 503], [[500, 429]]
    server.on_stream = lambda: server.busy.extend(later.pop() if later and len(server.images) == 2 else ())
    verdict = verify_server(run, server.url)
    assert (verdict.passed, verdict.throughput.requests, verdict.throughput.retries) == (True, 5, 2)


def test_reasoning_that_is_sent_apart_is_compared_with_the_tuners(run, server, tmp_path):
    folder = with_answers(run, tmp_path, ["<think>The picture"] * 6, cut=True)
    vars(server).update(answers=dict.fromkeys(server.answers, ""), finish="length", reasoning="The picture")
    assert verify_server(folder, server.url).passed
    server.reasoning = "I see none"
    assert not verify_server(folder, server.url).passed


def test_thinking_is_off_in_every_request_as_it_was_for_the_tuner(run, server, stock):
    verify_server(run, server.url, stock_url=stock.url)
    assert [body["chat_template_kwargs"] for body in server.bodies + stock.bodies] == [{"enable_thinking": False}] * 18


def test_throughput_is_the_timed_requests_over_their_wall_time_at_the_given_concurrency(run, server, monkeypatch):
    """On a made-up clock, the server takes 2 s for each pair of requests, and answers none that comes alone."""
    clock = SimpleNamespace(now=0.0)
    pair = threading.Barrier(2, action=lambda: setattr(clock, "now", clock.now + 2), timeout=20)
    monkeypatch.setattr("aim_tune.verify.throughput.time", SimpleNamespace(perf_counter=lambda: clock.now))
    server.on_stream = lambda: len(server.images) > 1 and pair.wait()
    speed = verify_server(run, server.url, concurrency=2, limit=5).throughput
    assert (speed.requests, speed.concurrency, speed.seconds, speed.requests_per_second) == (4, 2, 4, 1)
    assert (speed.prompt_tokens, speed.answer_tokens) == (TEXT_TOKENS + SEPARATORS + IMAGE_TOKENS // 2, 4)


def test_a_stock_server_gives_the_speedup_and_the_paired_loss(run, server, stock, command, tmp_path, monkeypatch):
    texts = ["Yes"] * 4 + ["No"] * 2
    folder, clock = with_answers(run, tmp_path, texts, label="yes"), SimpleNamespace(now=0.0)
    monkeypatch.setattr("aim_tune.verify.throughput.time", SimpleNamespace(perf_counter=lambda: clock.now))
    server.answers, stock.answers = dict(zip(server.answers, texts, strict=True)), dict.fromkeys(stock.answers, "Yes")
    server.on_stream = lambda: setattr(clock, "now", clock.now + 2)
    stock.on_stream = lambda: setattr(clock, "now", clock.now + 5)
    code, output, _ = command("verify", folder, "--url", server.url, "--stock-url", stock.url, "--json")
    compared = json.loads(output)["stock"]
    assert (code, compared["speedup"], compared["throughput"]["requests_per_second"]) == (0, 2.5, 0.2)
    assert compared["quality"]["accuracy_change"]["value"] == pytest.approx(-100 / 3)
    streamed = [body for body in server.bodies if body.get("stream")]
    assert sorted(map(json.dumps, stock.bodies)) == sorted(map(json.dumps, streamed))
    output = command("verify", folder, "--url", server.url, "--stock-url", stock.url)[1]
    assert "2.50× its requests a second, measured" in output and "accuracy 66.7 against its 100.0" in output


def test_no_cache_has_seen_a_request_even_when_media_repeat_or_the_check_is_run_again(run, server, stock):
    for _ in range(2):
        assert verify_server(run, server.url, stock_url=stock.url).stock.throughput.uncached
    assert (len(set(server.images)), len(set(stock.images))) == (12, 12)


def test_an_export_cannot_stand_in_for_stock(run, server, stock):
    with pytest.raises(InputError, match="the same model"):
        verify_server(run, server.url, stock_url=f"{server.url}/v1")
    stock.fingerprint = "aim-0123456789"
    with pytest.raises(InputError, match="runs an export"):
        verify_server(run, server.url, stock_url=stock.url)


def test_each_key_goes_only_to_its_own_server(run, server, stock, monkeypatch):
    monkeypatch.setenv("AIM_TUNE_API_KEY", KEY)
    verify_server(run, server.url, stock_url=stock.url)
    assert {key for _, key in stock.seen} == {None}
    monkeypatch.setenv("AIM_TUNE_STOCK_API_KEY", "other")
    verify_server(run, server.url, stock_url=stock.url)
    assert ({key for _, key in server.seen}, stock.seen[-1][1]) == ({f"Bearer {KEY}"}, "Bearer other")


def test_ctrl_c_does_not_wait_for_the_requests_in_flight(run, server):
    asked, answer = threading.Event(), threading.Event()
    server.on_stream = lambda: len(server.images) > 1 and (asked.set(), answer.wait())
    # A shell starts background jobs with Ctrl-C ignored, and Python would keep it so.
    script = "import signal; signal.signal(2, signal.default_int_handler); import aim_tune.__main__"
    words = [sys.executable, "-c", script, "verify", run, "--url", server.url, "--concurrency", "2"]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as process:
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 130
        finally:
            answer.set()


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
