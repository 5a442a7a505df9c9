"""The page that ends a user's sign-in to an MCP server. The client's tests have it in a pop-up."""

import pytest
from playwright.sync_api import expect

from tests.system.browser.checks import PHONE, assert_accessible
from tests.system.interop.oauth_people import Person

STYLED = "getComputedStyle(document.body).paddingBottom == '32px' && document.images[0].naturalWidth > 0"


def test_the_code_fits_a_phone_and_one_tap_selects_it(new_page, gateway):
    ada, page = Person([gateway]), new_page(**PHONE)
    page.goto(str(ada.authorize(ada.link())))
    expect(page.get_by_role("heading")).to_have_text("One more step to connect notes")
    assert page.evaluate(STYLED)
    assert_accessible(page)
    page.locator("code").click()
    assert ada.confirm(page.evaluate("getSelection().toString()")).json()["connected"]


@pytest.mark.parametrize("path", ["connect?ticket=x", "callback?state=x", "callback/x?code=y"])
def test_a_failure_is_styled_at_every_depth(page, public_url, path):
    page.goto(f"{public_url}/oauth/{path}")
    expect(page.get_by_role("heading")).to_have_text("Nothing was connected")
    assert page.evaluate(STYLED)
    assert_accessible(page)
