"""The web pages in Chromium, against a real server."""

import json
import re

import httpx2
import pytest
from playwright.sync_api import expect

from support import oracles
from support.browser import launch_chromium
from support.quadratic import QUADRATIC_SPEC

NAME = "<img src=x onerror=alert(1)>=1+1 $\\alpha$ {{ 7 * 7 }}"
SPEC = QUADRATIC_SPEC | {"name": NAME, "optimizer": ["cm", "nag"], "mu_max": [0.5, 0.9], "epsilon": [0.1, 1e30]}
MAX_TAB_PRESSES = 60

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def record_page_events(page, url):
    """Return a list that collects script errors, dialog messages, and requests outside `url`."""
    events = []
    page.on("pageerror", events.append)
    page.on("dialog", lambda dialog: events.append(dialog.message) or dialog.accept())
    page.on("request", lambda request: request.url.startswith((url, "data:")) or events.append(request.url))
    return events


def activate_by_keyboard(page, role, name):
    """Focus a control with the Tab key, and press Enter."""
    target = page.get_by_role(role, name=name, exact=True) if role else page.get_by_text(name, exact=True)
    expect(target).to_be_visible()
    for _ in range(MAX_TAB_PRESSES):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"{name} has no focus after {MAX_TAB_PRESSES} presses of Tab")


def assert_images_load(page):
    for image in page.locator("main img").all():
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("complete", True)
        assert image.evaluate("image => image.naturalWidth && image.alt")


def check_keyboard_workflow(browser, url, report_path, credentials=None):
    """Submit a sweep from the form in a narrow viewport, check its page, and open its report offline."""
    page = browser.new_page(viewport={"width": 360, "height": 700}, http_credentials=credentials)
    events = record_page_events(page, url)
    page.goto(url)
    activate_by_keyboard(page, "link", "New sweep")
    expect(page.locator("#plan")).to_contain_text("quickstart:")
    page.get_by_label("Spec").fill("benchmark: quadratic\nepsilom: 1")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'epsilon'?")
    page.get_by_label("Spec").fill(json.dumps(SPEC))
    expect(page.locator("#plan")).to_contain_text(f"{NAME}: 8 cells")
    activate_by_keyboard(page, "button", "Start the sweep")

    loss, optimizer, mu = min(
        (oracles.compute_quadratic_loss([0.1, 1], optimizer, mu, 0.1, 40), optimizer, mu)
        for optimizer in ("cm", "nag")
        for mu in (0.5, 0.9)
    )
    expect(page.locator(".winner")).to_have_text(f"Best {optimizer}, μ {mu}, ε 0.1: loss {loss:.4g}")
    expect(page.get_by_role("heading", level=1)).to_have_text(NAME)
    expect(page.get_by_role("link", name="The winner in MLflow")).to_be_visible()
    expect(page.locator("[data-changing]")).to_have_count(0)
    assert page.locator("main img").count() == 5
    assert_images_load(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    with page.expect_download() as download:
        activate_by_keyboard(page, "link", "Report")
    download.value.save_as(report_path)
    activate_by_keyboard(page, "link", "Sweeps")
    expect(page.get_by_role("link", name=NAME)).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert events == []
    page.close()

    report_page = browser.new_page(offline=True)
    events = record_page_events(report_page, report_path.as_uri())
    report_page.goto(report_path.as_uri())
    expect(report_page.get_by_role("heading", level=1)).to_have_text(NAME)
    assert_images_load(report_page)
    assert (report_page.locator("main img").count(), events) == (5, [])


def test_keyboard_workflow_without_a_token(browser, server, tmp_path):
    check_keyboard_workflow(browser, server.url, tmp_path / "report.html")


@pytest.mark.slow
def test_keyboard_workflow_with_the_token_as_password(browser, token_server, tmp_path):
    assert httpx2.get(f"{token_server.url}/new", trust_env=False).status_code == 401
    credentials = {"username": "", "password": token_server.token}
    check_keyboard_workflow(browser, token_server.url, tmp_path / "report.html", credentials)


def test_sweep_page_cancels_resumes_and_extends(browser, server):
    sweep_id = server.submit(QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": 0.01, "updates": 10**9, "owner": "ada"})
    page = browser.new_page()
    events = record_page_events(page, server.url)
    page.goto(f"{server.url}/sweeps/{sweep_id}")
    activate_by_keyboard(page, "button", "Cancel")
    activate_by_keyboard(page, "button", "Resume")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    activate_by_keyboard(page, None, "Extend")
    page.get_by_label("More values").fill("epsilon: 0,5")
    activate_by_keyboard(page, "button", "Extend the sweep")
    expect(page.get_by_role("alert")).to_contain_text("contains a comma")
    page.get_by_label("More values").fill("epsilon: [0.02, 0.03]")
    activate_by_keyboard(page, "button", "Extend the sweep")
    expect(page.locator("#status")).to_contain_text("3 runs")
    page.get_by_label("Your name").fill("grace")
    activate_by_keyboard(page, "button", "Cancel")
    expect(page.locator("#status .state")).to_have_text("cancelled")
    assert events == ["This sweep belongs to another user. Continue?"]


def test_api_docs_load_no_external_resource(browser, server):
    page = browser.new_page()
    events = record_page_events(page, server.url)
    page.goto(f"{server.url}/docs")
    expect(page.get_by_text(re.compile("/v1.?/plans"))).to_be_visible()
    assert events == []


def test_mlflow_url_opens_the_sweep_in_the_mlflow_ui(browser, server):
    spec = QUADRATIC_SPEC | {"name": "linked sweep", "optimizer": "nag", "mu_max": 0.9, "epsilon": 0.1}
    server.wait_for_result(sweep_id := server.submit(spec), mirrored=True)
    page = browser.new_page()
    page.goto(server.url + server.get_status(sweep_id)["mlflow_url"], timeout=90_000)
    expect(page.get_by_text("linked sweep").first).to_be_visible()
    expect(page.get_by_text("nag, μ 0.9, ε 0.1, seed 0").first).to_be_visible()
