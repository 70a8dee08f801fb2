"""The rendered default book, in Chromium, with no network."""

import functools
import http.server
import json
import re
import shutil
import threading
import zipfile
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from bcare import metrics, paths
from bcare.builder import edition, pages
from bcare.chapter.notebook import CLAIMS_KEY
from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.stance import risk_frames

pytestmark = pytest.mark.full
HTML = paths.HOME / "_build" / "html"
PAGES = [
    f"{path.parent.name}/{path.stem}.html"
    for pattern in ("book/*.md", "docs/*.md", "notebooks/*.ipynb")
    for path in sorted(paths.HOME.glob(pattern))
]
PHONE = {"width": 390, "height": 800}
BLEMISH = re.compile(
    r"\{(doc|cite|exercise|solution|include|raw|glossary)|:::|```|\*\*|&#\d"  # raw MyST
    r"|\$\$|\$[A-Za-z\\]|\\(text|frac|sum)|\\[(\[]"  # raw TeX
    r"|Traceback|Warning:|call/s|/(root|tmp|home|work)/"  # a crash, a progress bar, a path
    r"|large \(recorded\)"
)
# An empty or unformatted number. Inline code may name one.
NO_NUMBER = re.compile(
    r"\b(nan|inf)\b|np\.(float|int)|\[, |, \]|(?<!,) %|\w\(s\) |(?<!\w)-0\.0+(?!\d)"
)

EVERY_OVERFLOW_HAS_A_CUE = """() => [...document.querySelectorAll('article :is(table, img)')]
    .filter(each => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
    .every(each => each.closest('.scroll-cue:not([hidden]) + *'))"""


@pytest.fixture(scope="module")
def site():
    assert HTML.is_dir(), "run `make book` first"

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Quiet, directory=HTML)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "install Chromium, and put `chromium` on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, site):
    """A tab that fails its test on an outside request, a missing file or a console error."""
    page, faults = browser.new_page(), []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith((site, HTML.as_uri())), refuse)
    page.on("response", lambda reply: reply.status >= 400 and faults.append(reply.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said.text))
    yield page
    page.close()
    assert not faults


@functools.cache
def anchors(path):
    return set(re.findall(r'\bid="([^"]*)"', path.read_text(encoding="utf-8")))


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_and_fits_a_phone(page, site, name):
    page.set_viewport_size(PHONE)
    page.goto(site + name)
    expect(page.locator("article .math:not(:has(mjx-container))")).to_have_count(0, timeout=30_000)
    if name.startswith("notebooks"):
        opens_with_its_answer_and_a_figure(page, int(name[10:12]))
    assert not page.locator("mjx-merror, .problematic, .output.traceback").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    whole, prose = page.evaluate(
        """() => { const copy = document.querySelector('article').cloneNode(true);
        const code = '.cell_input, .sig, :not(.output) > div > .highlight, style, script';
        copy.querySelectorAll(code).forEach(each => each.remove());
        copy.querySelectorAll('mjx-container').forEach(each => each.replaceWith('x'));
        copy.querySelectorAll('td, th').forEach(each => each.append(' '));
        const whole = copy.textContent;
        copy.querySelectorAll('code').forEach(each => each.replaceWith('x'));
        return [whole, copy.textContent]; }"""
    )
    assert len(prose) > 200
    found = [*BLEMISH.finditer(whole), *NO_NUMBER.finditer(prose)]
    assert not [m.string[max(0, m.start() - 30) : m.end() + 30] for m in found]
    images = page.eval_on_selector_all(
        "article img", "all => all.map(i => [i.alt, i.naturalWidth])"
    )
    assert all(" " in alt and width > 0 for alt, width in images)
    for figure in page.locator(".cell_output img:visible").all():
        # The builder asks for the width at which the figure's smallest text can be read.
        legible = int(re.search(r"width: (\d+)px", figure.get_attribute("style"))[1])
        assert figure.bounding_box()["width"] >= legible
        assert figure.evaluate("each => each.parentElement.href == each.src")
    page.wait_for_function(EVERY_OVERFLOW_HAS_A_CUE)
    for link in page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)"):
        if link.startswith(site):
            target, anchor = HTML / unquote(urlsplit(link).path[1:]), urlsplit(link).fragment
            assert target.is_file()
            assert not anchor or unquote(anchor) in anchors(target), link


def opens_with_its_answer_and_a_figure(page, number):
    expect(page.locator("article h1")).to_contain_text(f"{number}. ")
    expect(page.locator("article h1 + .tag_opening strong").first).to_be_in_viewport()
    box = page.locator(".tag_opening :is(img, .text_html)").first.bounding_box()
    assert box["y"] < PHONE["height"] and box["x"] + box["width"] <= PHONE["width"]


def test_the_scorecard_is_short_and_each_opening_row_lands_on_its_figure(page, site):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(site + "book/scorecard.html")
    assert len(page.locator("article").inner_text().split()) <= 600
    links = page.locator("tr:has(.verdict):visible a").evaluate_all("all => all.map(a => a.href)")
    assert 5 <= len(set(links)) == len(links) <= 10
    for link in links:
        page.goto(link)
        expect(page.locator(".tag_opening img").first).to_be_in_viewport(ratio=0.9)


def test_every_other_claim_links_to_the_heading_above_its_evidence(page, site):
    page.goto(site + "book/scorecard.html")
    links = page.locator("details tr:has(.verdict) a").evaluate_all("all => all.map(a => a.href)")
    assert len(links) > 10 and all(urlsplit(link).fragment for link in links)
    for link in sorted(set(links)):  # so that each page is loaded once
        page.goto(link)
        expect(page.locator(":target > :is(h2, h3)")).to_be_in_viewport()
        assert page.locator(":target :is(table, img, .cell_output)").count(), link


def test_a_students_scorecard_has_the_sites_verdicts():
    def verdicts(claims):
        return [
            [x[name] for name in ("statement", "verifier", "verdict", "glance")] for x in claims
        ]

    built = pages.gathered(edition.read(HTML / "_sources"), CLAIMS_KEY)
    shipped = json.loads(edition.CLAIMS.read_bytes())
    assert verdicts(shipped) == verdicts(built), "run `bcare record --summaries`"


def test_the_front_page_has_a_recorded_mistake_and_the_project(page, site):
    page.goto(site + "book/introduction.html")
    card = page.locator("table:has-text('One prediction')").text_content()
    rows = risk_frames.load(Study(["classroom"]), ["google/flan-t5-base"], "google/flan-t5-large")
    text = re.search("“(.*)”", card)[1]
    row = rows.merge(datasets.load("classroom")).set_index("text").loc[text]
    shown = map(float, re.search(r"FAVOR (\d), AGAINST (\d), NONE (\d)", card).groups())
    assert row["is_error"] and list(shown) == row.filter(like="evidence_").tolist()
    with page.expect_download() as download:
        page.locator("a.download").click()
    assert "bcare/Makefile" in zipfile.ZipFile(download.value.path()).namelist()


def test_the_slides_work_from_a_file_and_each_fits_the_screen(page):
    page.goto((HTML / "book" / "teaching.html").as_uri())
    page.locator("article a[href$='slides.html']").click()
    page.wait_for_function("Reveal.isReady() && document.querySelector('mjx-container')")
    seen = ""
    for _ in range(page.evaluate("Reveal.getTotalSlides()")):
        slide = page.locator("section.present section.present")
        assert slide.evaluate("each => each.scrollHeight") <= 700, slide.inner_text()
        seen += slide.inner_text()
        page.keyboard.press("Space")
    assert "Exercise 0.1" in seen and "Exercise 4.1" in seen and "Hint" not in seen
    assert page.locator("img").count() >= 2 and not BLEMISH.search(seen)


@pytest.mark.parametrize(("word", "name"), [("B-CARE", "introduction"), ("scorecard", "scorecard")])
def test_search_puts_the_page_itself_first(page, site, word, name):
    page.goto(f"{site}search.html?q={word}")
    expect(page.locator("p.search-summary")).to_contain_text("found", timeout=60_000)
    assert name in page.locator("ul.search a").first.get_attribute("href")


def test_search_finds_the_manual_too_and_quotes_prose(page, site):
    page.goto(site + "search.html?q=endpoint")
    for name in ("docs/endpoints", "glossary"):
        found = page.locator(f"ul.search li:has(a[href*='{name}']) p.context").first
        expect(found).to_contain_text(re.compile("endpoint", re.IGNORECASE), timeout=30_000)
    assert not [x for x in page.locator("p.context").all_inner_texts() if "Contents" in x]


def test_a_solution_unfolds(page, site):
    page.goto(site + "notebooks/00_quickstart.html")
    solution = page.locator(".solution").first
    expect(solution).to_have_class(re.compile("toggle-hidden"))
    solution.locator(".admonition-title").click()
    expect(solution).not_to_have_class(re.compile("toggle-hidden"))
    expect(solution.locator("table")).to_be_visible()


def test_the_menu_opens_at_phone_width(page, site):
    page.set_viewport_size(PHONE)
    page.goto(site + "notebooks/04_ranking_errors.html")
    page.locator("button.primary-toggle:visible").first.click()
    link = page.locator(".bd-links a[href*='00_quickstart']:visible").first
    expect(link).to_be_in_viewport()
    link.click()
    expect(page).to_have_url(re.compile("00_quickstart"))
    page.locator("button.secondary-toggle:visible").first.click()
    page.locator("dialog[open] a[href='#limits']").click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#limits > h2")).to_be_in_viewport()


def test_the_explorer_shows_error_capture_from_a_file_and_by_keyboard(page):
    page.goto((HTML / "book" / "explorer.html").as_uri())
    rows = risk_frames.load(Study(["covid19"]), ["tfidf"], "large")
    errors = rows["is_error"]

    def agrees(method, budget):
        risks = {"method": rows[method], "ceiling": errors, "chance": 0 * errors}
        for kind, risk in risks.items():
            shown = page.locator(f"#explorer tr[data-kind={kind}] td").all_inner_texts()
            share = metrics.error_capture(errors, risk, budget)
            assert float(shown[1].replace(",", "")) == pytest.approx(
                share * errors.sum(), abs=0.051
            )
            assert float(shown[2].rstrip("%")) == pytest.approx(100 * share, abs=0.051)

    page.get_by_label("Setting", exact=True).select_option("COVID-19, TF-IDF")
    page.get_by_label("Setting", exact=True).focus()
    for key in ("Tab", "End"):  # the last verifier is the large one
        page.keyboard.press(key)
    agrees("B-CARE", 0.2)
    curve = page.locator("#explorer-chart polyline.method:not(.key)").get_attribute("points")
    for key in ("Tab", "Home", "Tab", "Tab", "ArrowLeft", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    agrees("MSP", 0.17)
    expect(page.locator("#explorer [role=status]")).to_contain_text("by MSP")
    assert (
        page.locator("#explorer-chart polyline.method:not(.key)").get_attribute("points") != curve
    )


def test_every_chapter_downloads_as_its_notebook(page, site, tmp_path):
    def code(path):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        return [cell.source for cell in cells if "opening" not in cell.metadata.get("tags", [])]

    for path in paths.HOME.glob("notebooks/*.ipynb"):
        offered = HTML / "_sources" / "notebooks" / path.name
        assert (
            f"_sources/notebooks/{path.name}" in (HTML / f"notebooks/{path.stem}.html").read_text()
        )
        assert code(offered) == code(path)
        assert str(paths.HOME) not in offered.read_text(encoding="utf-8")
    page.goto(site + "notebooks/00_quickstart.html")
    page.get_by_label("Download this page").click()
    with page.expect_download() as download:
        page.locator("a.btn-download-source-button").click()
    download.value.save_as(tmp_path / "chapter.ipynb")
    assert code(tmp_path / "chapter.ipynb") == code(paths.HOME / "notebooks/00_quickstart.ipynb")
