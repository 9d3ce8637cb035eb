"""The page, in real Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from aim_tune import Budget, Result, tune
from aim_tune.results.holdout import load_holdout
from tests.report.conftest import MARKUP


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def show(browser):
    """Opens a file, and fails the test if the page reports an error or asks for anything else."""
    page, troubles = browser.new_page(offline=True), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: message.type != "error" or troubles.append(message))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    assert not troubles
    page.close()


def slide(page, slider, value):
    page.locator(slider).evaluate("(e, value) => { e.value = value; e.dispatchEvent(new Event('input')) }", value)


def test_the_slider_chooses_as_the_paper_would(show, tmp_path):
    tune(budget=Budget(tflops=15), out=tmp_path)
    page = show(tmp_path / "report.html")
    assert "15 TFLOPs: ratio 0.25, l1 14, l2 22" in page.inner_text("#answer")
    seen = []
    for share in range(21):
        slide(page, "#budget", share / 20)
        seen.append(page.inner_text("#answer"))
    for text in seen:
        limit = float(text.split()[1])
        expected = "no setting" if limit < 2.574 else f": {tune(budget=Budget(tflops=limit)).chosen.config}\n"
        assert expected in text
    assert page.locator(".layers:visible div").first.get_attribute("title") == "layer 1: 3136 tokens"
    assert page.locator("#grid tr", has=page.locator("th:first-child", has_text="14")).inner_text().split() == [
        "14", "54.3", "58.2", "57.7",
    ]  # fmt: skip


def test_pointing_at_the_choice_shows_its_details(show, tmp_path):
    tune(budget=Budget(tflops=15), out=tmp_path)
    page = show(tmp_path / "report.html")
    page.locator(".ring:visible").hover(force=True)
    details = page.inner_text(".spot div:visible")
    assert "ratio 0.25, l1 14, l2 22" in details and "58.2 (published)" in details and "14.76 TFLOPs" in details


def test_users_text_stays_text(show, run_folder):
    page, changed = show(run_folder / "report.html"), Result.load(run_folder).chosen.holdout.changed
    assert page.title() != "ran" and page.locator("script").count() == 1 and not page.locator("u, s, q").count()
    assert MARKUP in page.inner_text("#changed") and changed[0].media[0] in page.inner_text("#changed")
    widths = page.locator("#changed img").evaluate_all("(images) => images.map((image) => image.naturalWidth)")
    assert widths == [80] * len(changed) and "holds small copies of your images" in page.inner_text("#privacy")


def test_the_maps_darken_the_tokens_that_a_layer_does_not_get(show, run_folder):
    page = show(run_folder / "report.html")
    (by_item,) = load_holdout(run_folder).maps.values()
    table = next(iter(by_item.values()))[0].last_layer
    read = """(canvas, [rows, columns]) => Array.from({length: rows * columns}, (_, n) => canvas.getContext("2d")
        .getImageData((n % columns + .5) * canvas.width / columns,
        (Math.floor(n / columns) + .5) * canvas.height / rows, 1, 1).data.slice(0, 3).reduce((a, b) => a + b))"""

    def brightness(layer):
        slide(page, "#layer", layer)
        return page.locator(".map canvas:last-child").first.evaluate(read, [len(table), len(table[0])])

    whole, gone = brightness(1), [last < 6 for row in table for last in row]
    assert any(gone) and [now < before / 2 for now, before in zip(brightness(6), whole, strict=True)] == gone


def test_it_can_be_written_without_images(command, show, run_folder, tmp_path):
    assert command("report", run_folder, "--no-images", "--out", "bare.html")[0] == 0
    assert command("select", run_folder, "--no-images", "--out", "bare")[0] == 0
    for path in (tmp_path / "bare.html", tmp_path / "bare" / "report.html"):
        assert path.read_text().count("data:image") == 1  # the plot
        assert "none of your images" in show(path).inner_text("#privacy")
    assert command("select", run_folder, "--device", "l4", "--out", "again")[0] == 0
    assert show(tmp_path / "again" / "report.html").locator("figure").count() == 3
