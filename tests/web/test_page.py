"""The status page, in Chromium. With SCREENSHOTS=directory, each test leaves its last view there."""

import os
from pathlib import Path
from urllib.parse import quote

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from processor.messages.text import plain
from tests.support import require_program, wait_until
from tests.web.site import MARKUP, ODD_IDS, TOKEN

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--window-size=1280,1000"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def chromium(site):
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):  # As root, Chromium starts no other way.
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(require_program("chromedriver"))) as driver:
        driver.get(site.workers[0].url.replace("//", f"//anyone:{quote(TOKEN, safe='')}@"))
        yield driver


@pytest.fixture
def browser(chromium, site, request):
    chromium.set_window_size(1280, 1000)
    chromium.get(site.workers[0].url)
    yield chromium
    if directory := os.environ.get("SCREENSHOTS"):
        chromium.save_screenshot(Path(directory, f"{request.node.name}.png"))
    assert [entry for entry in chromium.get_log("browser") if "status of 404" not in entry["message"]] == []


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)", selector
    )


def click(browser, selector, by=By.CSS_SELECTOR):
    before = browser.current_url
    browser.find_element(by, selector).click()
    wait_until(lambda: browser.current_url != before and texts(browser, "footer"), "the next page")


def search(browser, text):
    browser.find_element(By.NAME, "id").send_keys(text)
    click(browser, "button")


def test_overview(browser, site):
    assert texts(browser, "#parents .id")[:4] == ["file", "stuck", "nearly", "many"]
    assert texts(browser, "#open b, #lag b, #overdue b") == ["0", str(4 + len(ODD_IDS)), "0"]
    assert sorted(texts(browser, "#workers .id")) == sorted(worker.url for worker in site.workers)
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded == [f"{site.workers[0].url}/style.css"]


def test_throughput_shows_the_results(browser):
    def peak():
        browser.refresh()
        return float(texts(browser, "#throughput .quiet")[0].split()[1].replace(",", ""))

    assert wait_until(lambda: (rate := peak()) >= 4999 / 5 and rate, interval=0.5) <= 5200 / 5


def test_bars_mark_the_threshold_and_are_never_rounded_up(browser):
    def shares(parent_id):
        bar = browser.find_element(By.CSS_SELECTOR, f"#parents tr:has(a[href$='={parent_id}']) .bar")
        track, succeeded, _, mark = (part.rect for part in bar.find_elements(By.TAG_NAME, "rect"))
        return succeeded["width"] / track["width"], (mark["x"] - track["x"]) / track["width"]

    assert shares("stuck") == pytest.approx((0.4, 0.8), abs=0.015)
    succeeded, mark = shares("nearly")
    assert 0.98 < succeeded < 0.995 < mark


def test_closed_parents(browser):
    click(browser, "Latest closed", By.LINK_TEXT)
    assert texts(browser, "#parents .id") == ["exact", "done"]
    click(browser, "exact", By.LINK_TEXT)
    assert '"sum": 10.10' in texts(browser, "pre")[0]


def test_search_and_levels(browser):
    search(browser, "stuck")
    assert texts(browser, "#missing .id") == ["d", "e"]
    assert texts(browser, "#failed td") == ["c", "AC04"]
    assert texts(browser, "#above .id") == ["file", "day"]
    click(browser, "file", By.LINK_TEXT)
    assert texts(browser, "#below .id") == ["done", "stuck"]


def test_children_are_paged(browser):
    search(browser, "many")
    click(browser, "#missing .more")
    assert texts(browser, "#missing .id") == [str(number) for number in range(170, 220)]


def test_unknown_parent(browser):
    search(browser, "<b>nobody")
    assert "No parent has the ID '<b>nobody'" in texts(browser, "main")[0]


def test_ids_and_reasons_stay_text(browser):
    links = [link.get_attribute("href") for link in browser.find_elements(By.CSS_SELECTOR, "#parents td a")][4:]
    for link, name in zip(links, sorted(ODD_IDS), strict=True):
        browser.get(link)
        assert texts(browser, "h1 .id, #failed td") == [plain(name), plain(name), MARKUP + "\\x1b[31m"]
        assert texts(browser, "img, script") == []


def test_the_policy_stops_a_script_that_gets_in(browser):
    browser.execute_script("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
    assert browser.execute_script("return window.ran") is None
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_fits_a_phone(browser):
    browser.set_window_size(420, 900)
    for _ in range(2):
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        browser.get(browser.current_url.partition("parent")[0] + "parent?id=" + "w" * 256)
