"""The rendered default book, in Chromium, with no network."""

import functools
import http.server
import re
import shutil
import threading
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from bcare import paths

pytestmark = pytest.mark.full
HTML = paths.HOME / "_build" / "html"
PAGES = [
    f"{path.parent.name}/{path.stem}.html"
    for pattern in ("book/*.md", "notebooks/*.ipynb")
    for path in sorted(paths.HOME.glob(pattern))
]
# Signs of raw MyST or TeX, a traceback, an empty number, a progress bar or a machine's path.
BLEMISH = re.compile(
    r"\{(doc|cite|exercise|include)|:::|\$\$|\\text|&#\d|Traceback|\bnan\b|call/s|/(root|tmp|home|work)/"
)


@pytest.fixture(scope="module")
def site():
    assert HTML.is_dir(), "run `make book` first"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=HTML)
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
    page, faults = browser.new_page(), []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(site), refuse)
    page.on("response", lambda reply: reply.status >= 400 and faults.append(reply.url))
    yield page
    page.close()
    assert not faults


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole(page, site, name):
    page.goto(site + name)
    expect(page.locator("article .math:not(:has(mjx-container))")).to_have_count(0, timeout=30_000)
    prose = page.evaluate(
        """() => { const copy = document.querySelector('article').cloneNode(true);
        copy.querySelectorAll('.cell_input, style, mjx-container').forEach(each => each.remove());
        return copy.textContent; }"""
    )
    assert len(prose) > 200
    assert not BLEMISH.search(prose)
    for image in page.locator("article img").all():
        assert " " in image.get_attribute("alt")
        assert image.evaluate("image => image.naturalWidth") > 0
    for link in page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)"):
        assert not link.startswith(site) or (HTML / unquote(urlsplit(link).path[1:])).is_file()


def test_search_finds_a_metric(page, site):
    page.goto(site + "search.html?q=E-AURC")
    expect(page.locator("ul.search a[href*='04_ranking_errors']").first).to_be_visible(
        timeout=30_000
    )


def test_a_solution_unfolds(page, site):
    page.goto(site + "notebooks/00_quickstart.html")
    solution = page.locator(".solution").first
    expect(solution).to_have_class(re.compile("toggle-hidden"))
    solution.locator(".admonition-title").click()
    expect(solution).not_to_have_class(re.compile("toggle-hidden"))
    expect(solution.locator("table")).to_be_visible()


def test_the_menu_opens_at_phone_width(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(site + "notebooks/04_ranking_errors.html")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("button.primary-toggle:visible").first.click()
    expect(page.locator(".bd-links a[href*='00_quickstart']:visible").first).to_be_in_viewport()
