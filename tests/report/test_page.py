"""The page, in real Chromium."""

import io
import json
import re
import shutil

import numpy as np
import pypdfium2
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from aim_tune import AimConfig, Result
from aim_tune.report.verdict import verdict_text
from aim_tune.results.holdout import load_holdout
from tests.report.conftest import MARKUP
from tests.report.test_views import STORED


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page.troubles = []
    page.on("pageerror", page.troubles.append)
    page.on("console", lambda message: message.type != "error" or page.troubles.append(message))
    page.on("request", lambda request: request.is_navigation_request() or page.troubles.append(request.url))
    return page


@pytest.fixture
def show(tab):
    """Opens a file unless it is open, and fails the test if the page reports an error or asks for anything else."""

    def open_file(path):
        tab.set_viewport_size({"width": 1000, "height": 600})
        tab.emulate_media(color_scheme="light")
        if tab.url != path.as_uri():
            tab.goto(path.as_uri())
        if tab.is_visible("#back"):
            tab.click("#back")
        return tab

    tab.troubles.clear()
    yield open_file
    assert not tab.troubles


def shown(page, selector):
    return page.locator(f"{selector}:visible").all_inner_texts()


def shown_config(page):
    values = json.loads(*shown(page, ".config"))
    del values["format_version"]
    return AimConfig(**values)


def test_the_budget_and_the_chart_change_the_whole_page(command, show, paper_folder):
    page, run = show(paper_folder / "report.html"), Result.load(paper_folder)
    assert shown(page, "h1") == [verdict_text(run)] and shown_config(page) == AimConfig(0.25, 14, 22)
    assert "58.2 against 58.2" in shown(page, ".figures")[0] and not page.is_visible("#elsewhere")

    page.focus("#budget")
    page.keyboard.press("Home")
    assert shown_config(page) == AimConfig(1 / 64) and page.inner_text("#limit") == "2.57 TFLOPs"
    assert "1.56%" in shown(page, "h1")[0] and "-7.3 points" in shown(page, ".figures")[0]
    assert "Layer 1: 96 tokens" in page.inner_text("#costs") and "1.56%" in shown(page, "tr.current")[0]
    page.keyboard.press("ArrowRight")
    assert shown_config(page) == AimConfig(1 / 32)
    page.locator("[data-copy]:visible").first.press("Enter")
    assert page.evaluate("navigator.clipboard.readText()") == shown(page, ".command")[0]
    assert command(*shown(page, ".command")[0].replace("RUN ", f"{paper_folder} ").split()[1:])[0] == 0
    assert AimConfig.load(shown(page, ".command")[1].split()[-1]) == AimConfig(1 / 32)

    page.locator("#grid button", has_text="41.9").press("Enter")
    assert shown_config(page) == AimConfig(0.25, 7, 8)
    assert "To serve it all the same" in page.inner_text("#take")
    assert shown(page, ".command")[-1] == f"aim-tune export {shown(page, '.command')[0].split()[-1]}"

    page.check("[value=ttft_ms]")
    assert "Time to first token, ms (predicted)" in page.text_content("#chart .xtitle")
    star = page.locator("#chart .scatterlayer .trace").nth(-2).locator(".point").last
    star.hover(force=True)
    assert "58.2 (published)" in page.text_content("#chart .hovertext")
    star.click(force=True)
    assert shown(page, "h1") == [verdict_text(run)]
    assert not re.search(r"\bl2 \d|\de[+-]\d", page.text_content("main"))


def test_it_fits_a_phone_a_dark_theme_and_a_sheet(show, run_folder):
    page = show(run_folder / "report.html")
    page.emulate_media(color_scheme="dark")
    assert np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean() < 60
    sheets = pypdfium2.PdfDocument(page.pdf(format="A4"))
    assert np.asarray(sheets[0].render().to_pil().convert("L")).mean() > 200
    assert "Change, 95% interval" in " ".join(" ".join(s.get_textpage().get_text_range().split()) for s in sheets)

    page.set_viewport_size({"width": 800, "height": 800})
    names = page.locator(".numbers th[scope=row]:visible").all()[:8]
    assert min(name.bounding_box()["width"] for name in names) >= 150
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
    assert page.locator("#chart .xtick text").first.bounding_box()["height"] >= 12


def test_users_text_stays_text(show, run_folder):
    page, changed = show(run_folder / "report.html"), Result.load(run_folder).chosen.holdout.changed
    assert page.title() != "ran" and page.locator("script").count() == 3 and not page.locator("u, s, q").count()
    assert all(text in shown(page, ".changed")[0] for text in (MARKUP, changed[0].media[0], "<s>", "<q>"))
    assert page.locator(".changed .photo:visible").count() == len(changed)
    assert "holds small copies of your images" in page.inner_text("#privacy")
    assert str(run_folder.parent) not in (run_folder / "report.html").read_text()


def test_the_pictures_show_each_step_with_its_counts(show, run_folder):
    page, run = show(run_folder / "report.html"), Result.load(run_folder)
    traced = next(iter(load_holdout(run_folder).maps[run.chosen.config].values()))[0]
    tokens, strip = np.size(traced.survivor), page.locator(".strip:visible").first
    gone = np.array(traced.last_layer) < 3
    left = len(set(np.array(traced.survivor)[~gone]))
    assert strip.locator("figcaption").all_text_contents() == [
        f"Input {tokens} tokens",
        f"Encoder {traced.patches} patches become {traced.patches // 2}",
        f"Merging {tokens} tokens become {tokens // 2}",
        f"Pruning Layer 3 gets {left} of {tokens // 2} tokens",
    ]

    drawn, (rows, columns) = Image.open(io.BytesIO(strip.locator(".prune .photo").screenshot())), gone.shape
    middles = np.asarray(drawn.convert("RGB").resize((3 * columns, 3 * rows), Image.Resampling.BOX))[1::3, 1::3]
    is_grey = (np.abs(middles - 128.0) < 7).all(axis=2)
    assert gone.any() and not gone.all() and (is_grey == gone).all()


def test_a_run_of_the_first_release_gives_a_page(command, show, tmp_path):
    assert command("report", STORED, "--out", "old.html")[0] == 0
    page = show(tmp_path / "old.html")
    assert shown(page, "h1") == [verdict_text(Result.load(STORED))] and shown(page, "figure")
    page.click("#settings summary")
    page.locator("#settings tr:visible", has_text="not measured").first.locator("button").click()
    assert not shown(page, "figure") and "Not measured" in page.inner_text("#pictures")
    assert "Not measured" in page.inner_text("#answers") and "estimated" in shown(page, ".figures")[0]


def test_it_can_be_written_without_images(command, run_folder, tmp_path):
    assert command("report", run_folder, "--no-images", "--out", "bare.html")[0] == 0
    assert command("select", run_folder, "--no-images", "--out", "bare")[0] == 0
    for path in (tmp_path / "bare.html", tmp_path / "bare" / "report.html"):
        text = path.read_text()
        assert "<image" not in text.partition("<script")[0] and "none of your images" in text
        assert '<bdi class="tag">&lt;s&gt;</bdi>' in text
