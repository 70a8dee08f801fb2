"""The review panel: in a real JupyterLab with Chromium, and in a notebook that nobody attends."""

import shutil
import subprocess

import nbformat
import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.stats import hypergeom

from bcare.review.folder import queue
from lab_server import SLOW, jupyterlab
from reviewing import AWKWARD, other, sample_file, truth


def write_notebook(path, *sources):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


@pytest.fixture
def review(tmp_path):
    write_notebook(tmp_path / "panel.ipynb", "import bcare\nbcare.queue('ranked.csv', 'review')")
    return queue(sample_file(tmp_path / "ranked.csv"), tmp_path / "review", budget=6, audit=2)


@pytest.mark.slow
def test_an_unattended_run_leaves_a_sentence_and_no_widget(execute_notebook, review, tmp_path):
    done = execute_notebook(tmp_path / "panel.ipynb", None, cwd=tmp_path)
    (output,) = done.cells[0].outputs
    assert list(output.data) == ["text/plain"] and "JupyterLab" in output.data["text/plain"]
    # Widget state is what makes a rendered page fetch scripts.
    assert "widgets" not in done.metadata


@pytest.fixture
def lab(tmp_path):
    """The address of `panel.ipynb` in a JupyterLab."""
    with jupyterlab(tmp_path, tmp_path) as server:
        yield f"{server['url']}lab/tree/panel.ipynb?token={server['token']}"


@pytest.fixture
def page(lab):
    assert shutil.which("chromium"), "install Chromium, and put `chromium` on the PATH"
    site, outside = lab.partition("lab/")[0], []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.set_default_timeout(SLOW)
        page.route(lambda url: not url.removeprefix("blob:").startswith(site), refuse)
        yield page
    assert not outside


def command(page, name, **arguments):
    page.evaluate("async x => { await jupyterapp.commands.execute(...x) }", [name, arguments])


def run_notebook(page, lab):
    page.goto(lab)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )
    command(page, "notebook:run-all-cells")


@pytest.mark.full
def test_a_review_in_jupyterlab(page, lab, review, tmp_path):
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda x: frames.append(x)))
    panel = page.get_by_role("group", name="Review panel")

    def shows(item):
        expect(panel.locator(".bcare-item")).to_have_text(f"Item {item}", timeout=SLOW)
        expect(panel).to_have_attribute("data-ready", "true", timeout=SLOW)
        assert panel.locator(".bcare-text").text_content() == review.items[item].text

    def press(key, then):
        page.keyboard.press(key)
        shows(then)

    run_notebook(page, lab)
    shows(1)
    assert "The prediction is" not in str(frames) and review.items[1].target in str(frames)

    # In a notebook, A adds a cell and 1 makes a heading. Here they are labels.
    panel.locator(".bcare-text").click()
    press("a", then=2)
    assert review.logged() == {1: "AGAINST"}
    expect(panel.get_by_role("status")).to_contain_text(f"is {review.items[1].prediction}")
    assert "The prediction is" in str(frames)
    press("1", then=3)
    press("Control+z", then=2)
    # These would cut, delete and convert the cell, and move on to where A adds another.
    for key in ("x", "d", "d", "m", "ArrowDown", "ArrowUp", "b"):
        page.keyboard.press(key)
    page.keyboard.press("a")
    page.keyboard.press("Backspace")  # before the next row has come
    expect(panel.get_by_role("status")).to_contain_text("Item 1:")
    page.wait_for_timeout(1000)
    shows(2)
    assert review.logged() == {1: "AGAINST"}
    expect(page.locator(".jp-Notebook .jp-Cell")).to_have_count(1)
    expect(page.locator(".jp-Notebook .jp-CodeCell")).to_have_count(1)

    # A long text says that it goes on, and Arabic starts at the right.
    text = panel.locator(".bcare-text")
    gaps = text.evaluate(
        """box => { box.textContent = "مرحبا\\n".repeat(30); box.dispatchEvent(new Event("scroll"));
        const range = document.createRange(); range.selectNodeContents(box);
        const [line, all] = [range.getClientRects()[0], box.getBoundingClientRect()];
        return [line.left - all.left, all.right - line.right]; }"""
    )
    assert gaps[0] > gaps[1]
    expect(panel).to_contain_text("The text goes on")

    # Keys pressed before the next row is shown, or just after, are dropped. So is a held key.
    panel.evaluate(
        """root => {
        const press = key => root.dispatchEvent(new KeyboardEvent("keydown", {key}));
        const watcher = new MutationObserver(() => { watcher.disconnect(); press("f"); });
        watcher.observe(root.querySelector(".bcare-item"), {childList: true});
        [..."nfaf"].forEach(press); }"""
    )
    shows(3)
    page.keyboard.down("f")
    shows(4)
    page.keyboard.down("f")
    page.keyboard.up("f")
    press("ArrowRight", then=5)
    press("?", then=6)
    panel.get_by_role("button", name="NONE").click()
    shows(4)
    # The button that was clicked must not be pressed again.
    for key in ("Space", "Enter", "Shift+Enter"):
        page.keyboard.press(key)
    page.wait_for_timeout(1000)
    shows(4)
    assert review.logged() == {1: "AGAINST", 2: "NONE", 3: "FAVOR", 5: "?", 6: "NONE"}
    assert {*AWKWARD} <= {item.text for item in review.items.values()}
    assert page.evaluate("window.broken") is None
    page.screenshot(path=tmp_path / "light.png")

    press("Backspace", then=6)
    command(page, "notebook:run-all-cells")
    shows(4)
    panel.get_by_role("button", name="Undo").click()
    shows(5)
    assert review.logged() == {1: "AGAINST", 2: "NONE", 3: "FAVOR"}

    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(panel).to_have_css("background-color", "rgb(33, 33, 33)", timeout=SLOW)
    page.locator("#jupyterlab-splash").wait_for(state="detached")
    page.screenshot(path=tmp_path / "dark.png")
    press("?", then=4)
    press("f", then=6)
    page.keyboard.press("f")
    expect(panel).to_contain_text("6 of 6 decided", timeout=SLOW)
    expect(panel).to_have_attribute("data-ready", "true")
    panel.get_by_role("button", name="Revisit 1 unsure").click()
    shows(5)
    page.keyboard.press("n")
    expect(panel).to_contain_text("Your items are decided", timeout=SLOW)
    assert review.decisions()[5] == "NONE"


def fill_in_libreoffice(source, labels, path, scratch):
    """Put labels in a workbook, and have LibreOffice save it at `path`. Returns its items."""
    book = openpyxl.load_workbook(source)
    rows = list(book["queue"].iter_rows(min_row=2))
    for item, _, _, decision, *_ in rows:
        decision.value = labels[item.value].lower()
    book.save(typed := scratch / f"{path.stem}.xlsx")
    kind = {".xlsx": "xlsx", ".csv": "csv:Text - txt - csv (StarCalc):59,34,76"}[path.suffix]
    profile = f"-env:UserInstallation={(scratch / 'profile').as_uri()}"
    words = ["soffice", profile, "--headless", "--convert-to", kind, "--outdir", path.parent, typed]
    subprocess.run(words, check=True, timeout=SLOW / 1000)
    assert path.exists()
    return [item.value for item, *_ in rows]


@pytest.mark.full
def test_a_team_in_jupyterlab_and_libreoffice_in_both_orders(page, lab, tmp_path):
    ranked, folders = sample_file(tmp_path / "ranked.csv", rows=120), ["before", "after"]
    reviews = [queue(ranked, tmp_path / x, 24, 8, reviewers="A,B", overlap=0.3) for x in folders]
    gold = truth(reviews[0])
    shared = [item for item, hand in reviews[0].dealt().items() if len(hand) == 2]
    careless = gold | {item: other(gold[item]) for item in shared[:2]}

    def hand_in(review, name):
        source = review.folder / "queue-B.xlsx"
        return fill_in_libreoffice(source, careless, review.folder / name, tmp_path)

    hand_in(reviews[0], "queue-B.xlsx")
    write_notebook(
        tmp_path / "panel.ipynb",
        "import bcare\nbcare.queue('ranked.csv', 'before', reviewer='A')",
        "bcare.queue('ranked.csv', 'after')",
    )
    run_notebook(page, lab)
    page.get_by_role("group", name="Who is reviewing?").get_by_role("button", name="A").click()
    for index, review in enumerate(reviews):
        panel = page.get_by_role("group", name="Review panel").nth(index)
        panel.locator(".bcare-text").click()
        while waiting := review.waiting("A"):
            expect(panel.locator(".bcare-item")).to_have_text(f"Item {waiting[0]}", timeout=SLOW)
            expect(panel).to_have_attribute("data-ready", "true", timeout=SLOW)
            page.keyboard.press(gold[waiting[0]][0].lower())
            expect(panel.get_by_role("status")).to_contain_text(f"Item {waiting[0]}:", timeout=SLOW)
            page.wait_for_timeout(300)
        expect(panel).to_contain_text("Your items are decided", timeout=SLOW)
    theirs = hand_in(reviews[1], "returned/from B.csv")

    for review in reviews:
        assert set(review.logged("A")) & set(theirs) == set(shared)
        assert review.report().origin.disputed == 2
        sheet, final = review.folder / "disputed.xlsx", review.folder / "Disputed final.xlsx"
        assert fill_in_libreoffice(sheet, gold, final, tmp_path) == shared[:2]
        report = review.report()
        origin, table, total = report.origin, report.table, report.errors.iloc[0]
        assert (origin.reviewers, origin.disputed, origin.settled) == (2, 0, 2)
        assert origin.agreement.share == pytest.approx(1 - 2 / len(shared))
        seen, wrong = table["item"] > 0, table["prediction"] != table["gold"]
        assert table["corrected"].equals(table["gold"].where(seen, table["prediction"]))
        drawn, others = table["stratum"] == "audit", (table["stratum"] != "riskiest").sum()
        hits, totals = (wrong & drawn).sum(), pd.Series(range(others + 1))
        most = totals[hypergeom.cdf(hits, others, totals, drawn.sum()) > 0.025].max()
        assert (total["found"], total["high"]) == ((wrong & seen).sum(), most - hits)
        assert total["low"] <= (wrong & ~seen).sum() <= total["high"]
