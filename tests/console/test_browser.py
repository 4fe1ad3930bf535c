import pytest

from shadowplan_workers.alerting.links import instance_link, run_link
from tests.support.console import Console

pytestmark = pytest.mark.browser


@pytest.fixture
def page(browser, site):
    """Any complaint of the browser, dialog or request to another host fails the test."""
    page, problems = browser.new_page(base_url=site.console.url), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
    page.on("request", lambda one: one.url.startswith(site.console.url) or problems.append(one.url))
    yield page
    page.close()
    assert problems == []


def test_an_alert_leads_to_its_cause_the_instance_its_calls_and_its_run(page, site):
    page.goto(site.alert["extra"]["console"])
    assert page.inner_text("h1") == "random_password would be replaced: min_upper"
    real, shadow = (page.locator(side).first.bounding_box() for side in ("td.real", "td.shadow"))
    assert real["y"] == shadow["y"] and real["x"] < shadow["x"]
    page.get_by_role("link", name="random_password.db").click()
    page.get_by_role("link", name="ApplyResourceChange").click()
    assert page.locator(":target td.sensitive").inner_text() == "(sensitive value)"
    page.locator(".facts a").click()
    assert page.locator("h1").inner_text() == "Apply of shop"


def test_search_and_paging_work_from_the_keyboard_and_keep_the_query(page):
    page.goto("/")
    page.get_by_label("Find an instance").fill("many web")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Next").click()
    page.get_by_text("51 to 60 of 60").wait_for()
    assert page.get_by_label("Words of a stack").input_value() == "many web"


def test_instances_are_found_by_value_and_secrets_are_unknown_to_the_condition(page):
    def found(type_, condition):
        page.goto("/search")
        page.get_by_label("Type, or a pattern").fill(type_)
        page.get_by_label("Condition").fill(condition)
        page.get_by_role("button", name="Find by value").click()
        page.wait_for_url("**where=**")
        return page.locator("td.name").all_inner_texts(), page.inner_text("main")

    assert found("random_pass*", "self.min_upper == 2")[0] == ["random_password.db"]
    names, text = found("random_password", 'startswith(self.result, "planted")')
    assert not names and "The condition gave no answer for 3 instances" in text
    assert found("*", "self.")[0] == [] and page.locator(".note.bad").count() == 1


def test_a_name_full_of_markup_is_text_and_its_link_works(page, site):
    page.goto("/stacks")
    page.get_by_role("link", name=site.markup).click()
    page.get_by_label("Filter addresses").fill("old")
    page.keyboard.press("Enter")
    page.wait_for_url("**q=old")
    assert page.inner_text("h1") == site.markup
    assert page.locator("main img").count() == 0


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_every_page_is_styled_and_fits_the_window(page, site, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for path in [
        *("/", "/stacks", "/stack?name=shop", "/search?q=odd", "/runs", "/findings"),
        *("/report?id=next", "/job?id=shop/local_file.env@3", site.alert["extra"]["console"]),
        *(run_link(site.plan.id), instance_link(f'shop/random_pet.odd["{site.markup}"]')),
    ]:
        assert page.goto(path).status == 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert background == {"light": "rgb(246, 247, 249)", "dark": "rgb(14, 16, 22)"}[scheme]


def test_a_browser_gives_the_token_as_a_password(browser, site):
    token = "a-long-enough-token"
    console = Console(site.fleet, {"SHADOWPLAN_CONSOLE_TOKEN": token})
    page = browser.new_page(http_credentials={"username": "me", "password": token})
    page.goto(console.url)
    assert page.inner_text("h1") == "Overview"
