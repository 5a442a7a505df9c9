import hashlib
import re
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from tests.support.fixtures import new_user
from tests.support.gateway import MASTER_KEY
from tests.system.browser.console.console import assert_shown_as_text
from tests.system.browser.console.shop import ODD


def open_row(console, key):
    console.open(f"keys?search={console.gateway.info(key)['token_id']}")
    return console.rows.first


def test_a_key_is_minted_by_keyboard_and_its_secret_shown_once(console, gateway):
    page, alias = console.open("keys"), new_user()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    console.tab_to(page.get_by_role("button", name="New key"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Alias")).to_be_focused()
    typed = {
        "Alias": alias,
        "Tools": "refund, find_*",
        "Policy": "support",
        "Expires in": "30",
        "Budget in USD": "2.5",
    }
    for label, text in typed.items():
        console.tab_to(console.dialog.get_by_label(label))
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    expect(console.dialog.get_by_role("alert")).to_contain_text("needs a unit: 30d for days")
    expect(page.get_by_label("Expires in")).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.type("30d\n")

    expect(page.get_by_role("button", name="Copy")).to_be_focused()
    page.keyboard.press("Enter")
    expect(console.dialog).to_contain_text("Copied")
    info = gateway.info(secret := page.evaluate("navigator.clipboard.readText()"))
    terms = [info[name] for name in ("key_alias", "tools", "policy", "max_budget")]
    assert terms == [alias, ["refund", "find_*"], "support", 2.5]
    page.keyboard.press("Escape")
    expect(console.rows.first).to_contain_text(alias)
    expect(page.get_by_role("dialog", include_hidden=True)).to_have_count(0)
    assert secret not in page.content()


def test_an_edit_changes_only_what_was_edited(console, gateway):
    key = gateway.key(
        key_alias=ODD,
        user_id=ODD,
        tools=["a,b"],
        max_budget=10,
        spend=2.5,
        rpm_limit=7,
        duration="9d",
        hide_reasoning=True,
    )
    before, row = gateway.info(key), open_row(console, key)
    assert_shown_as_text(row, times=2)
    expect(row).to_contain_text("$2.50 of $10.00")
    row.get_by_role("button", name="Edit").click()
    console.dialog.get_by_label("Budget in USD").fill("5")
    console.dialog.get_by_label("Requests a minute").clear()
    console.press("Save")
    expect(row).to_contain_text("$2.50 of $5.00")
    expect(row.get_by_role("button", name="Edit")).to_be_focused()
    spent, whole = (row.locator(part).bounding_box()["width"] for part in (".meter i", ".meter"))
    assert spent / whole == pytest.approx(0.5, abs=0.01)
    assert gateway.info(key) == before | {"max_budget": 5, "rpm_limit": None}


def test_a_key_is_blocked_unblocked_rotated_and_deleted(console, gateway, key):
    row = open_row(console, key)
    row.get_by_role("button", name="Block").click()
    console.tab_to(console.dialog.get_by_role("button", name="Block key"))
    console.page.keyboard.down("Enter")
    expect(row).to_contain_text("blocked")
    unblock = row.get_by_role("button", name="Unblock")
    expect(unblock).to_be_focused()
    expect(unblock).to_be_enabled()
    console.page.keyboard.down("Enter")  # It is still held, and repeats.
    console.page.keyboard.up("Enter")
    expect(unblock).to_be_enabled()
    assert gateway.get("/v1/models", key).status_code == 401
    console.page.keyboard.press("Enter")
    expect(row).to_contain_text("active")
    assert gateway.get("/v1/models", key).status_code == 200

    row.get_by_role("button", name="Edit").click()
    console.dialog.get_by_label("Budget in USD").fill("5")
    console.press("Rotate")
    expect(console.dialog).to_contain_text("Your changes are saved too: Budget in USD.")
    console.press("Rotate key")
    secret = console.page.locator(".secret").inner_text()
    assert [gateway.get("/v1/models", each).status_code for each in (key, secret)] == [401, 200]
    assert gateway.info(secret)["max_budget"] == 5
    console.press("Close")

    row.get_by_role("button", name="Edit").click()
    console.press("Delete")
    console.press("Delete key")
    expect(console.page.get_by_text("No key matches")).to_be_visible()
    assert gateway.get("/v1/models", secret).status_code == 401


def test_an_edit_does_not_undo_a_change_made_elsewhere(console, gateway):
    key = gateway.key(models=["a", "b", "c"])
    row = open_row(console, key)
    gateway.post("/key/update", key=key, models=["a", "b"]).raise_for_status()
    row.get_by_role("button", name="Edit").click()
    models = console.dialog.get_by_label("Models")
    expect(models).to_have_value("a, b")

    models.fill("a, b, d")
    console.dialog.get_by_label("Budget in USD").fill("5")
    gateway.post("/key/update", key=key, models=["a"]).raise_for_status()
    console.press("Rotate")
    console.press("Rotate key")
    expect(console.dialog.get_by_role("alert")).to_contain_text('you had entered "a, b, d"')
    expect(models).to_have_value("a")
    expect(models).to_be_focused()
    assert [gateway.info(key)[name] for name in ("models", "max_budget")] == [["a"], None]

    models.fill("a, d")
    console.press("Save")
    expect(row).to_contain_text("of $5.00")
    assert gateway.info(key)["models"] == ["a", "d"]


def test_a_search_is_paged(console, gateway):
    team = f"{new_user()} team"
    for n in range(52):
        gateway.key(key_alias=f"{team} {n}")
    search = console.open("keys").get_by_label("Search keys")
    search.fill(team.upper())
    search.press("Enter")
    expect(console.rows.first).to_contain_text(f"{team} 0")
    console.press("Show more")
    expect(console.rows).to_have_count(52)
    expect(console.page.get_by_role("button", name="Show more")).to_be_hidden()


def test_a_pasted_secret_finds_its_key_and_goes_into_no_address(console, gateway):
    imported, requested = f"legacy/{new_user()}+x", []
    hashed = hashlib.sha256(imported.encode()).hexdigest()
    gateway.post("/key/generate", key_hash=hashed, key_alias=(old := new_user())).raise_for_status()
    secret = gateway.key(key_alias=(new := new_user()))
    page = console.open("keys")
    page.on("request", lambda request: requested.append(request.url))

    def paste(label, text):
        box = page.get_by_label(label)
        box.fill(f" {text} ")
        box.press("Enter")
        expect(box).not_to_have_value(f" {text} ")
        assert [each for each in (box.input_value(), page.url, *requested) if text in unquote(each)] == []

    for text, alias in [(imported, old), (secret, new)]:
        paste("Search keys", text)
        expect(console.rows).to_have_text([re.compile(alias)])
    console.open("audit")
    for label, text in [
        ("Key id", imported),
        ("User", MASTER_KEY),
        ("Tool", secret),
        ("Run id", "sk-" + "x" * 20),
    ]:
        paste(label, text)


def test_an_edited_field_keeps_the_characters_that_were_spelled_out(console, gateway):
    key = gateway.key(key_alias=(alias := f"{new_user()} \u2764\ufe0f {ODD}"))
    open_row(console, key).get_by_role("button", name="Edit").click()
    field = console.dialog.get_by_label("Alias")
    field.fill(f"{field.input_value()} two")
    console.press("Save")
    expect(console.rows.first).to_contain_text("two")
    assert gateway.info(key)["key_alias"] == f"{alias} two"
