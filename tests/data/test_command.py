import json
import subprocess
import sys

from typer.testing import CliRunner

from aim_tune.cli.app import app

ROW = {"image": "a.png", "text": "What is [bold]this[/x] :smile:?", "gold": "[/red]"}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def test_json_is_one_object(put_file):
    result = CliRunner().invoke(
        app, ["data", str(put_file([ROW] * 3)), "--column", "answer=gold", "--limit", "2", "--json"]
    )
    summary = json.loads(result.stdout)
    assert (summary["items"], summary["images"], summary["metrics"]) == (2, 1, {"exact": 2})
    assert summary["rows"][0]["answers"] == ["[/red]"]
    content = [{"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": ROW["text"]}]
    assert summary["rows"][0]["messages"] == [{"role": "user", "content": content}]


def test_escape_codes_do_not_reach_the_terminal(put_file):
    shown = CliRunner().invoke(app, ["data", str(put_file([ROW | {"\x1b]0;title\x07\x9b2J": 1}]))]).stdout
    assert "]0;title" in shown
    assert not {"\x1b", "\x07", "\x9b"}.intersection(shown)


def test_users_text_is_not_markup(put_file):
    shown = CliRunner().invoke(app, ["data", str(put_file([ROW]))]).stdout
    assert ROW["text"] in shown
    assert "Columns not used: gold." in shown


def test_bad_input_exits_with_2_and_no_traceback(put_file):
    result = python("-m", "aim_tune", "data", str(put_file([ROW | {"image": "absent.png"}])), "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert "line 1: absent.png" in result.stderr
    assert "Traceback" not in result.stderr


def test_heavy_libraries_load_late():
    loaded = "import sys, {}; print(sorted(sys.modules.keys() & {}))"
    assert python("-c", loaded.format("aim_tune.cli.data", {"av", "PIL", "pyarrow", "pandas"})).stdout == "[]\n"
    assert python("-c", loaded.format("aim_tune.data", {"torch", "transformers", "pyarrow"})).stdout == "[]\n"


def test_the_note_on_skipped_rows_names_flags(put_image, put_file):
    put_image("a.png")
    path = put_file("image,question\na.png,What?\ngone.png,What?\n", "rows.csv")
    shown = CliRunner().invoke(app, ["data", str(path), "--skip-bad-rows"], catch_exceptions=False).stdout
    assert "--media-dir" in shown and "`" not in shown
