from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.system.browser.console.console import Console, assert_shown_as_text, in_store
from tests.system.browser.console.shop import ODD
from wispgate.store import Append
from wispgate.wire import json


def test_a_month_is_charted_by_utc_day_and_ranked(new_page, own_gateway, tmp_path):
    gateway = own_gateway()
    key_id = gateway.info(gateway.key(key_alias="storefront"))["token_id"]
    first = (datetime.now(UTC).date().replace(day=1) - timedelta(1)).replace(day=1)

    async def spend(store):
        for day, user, cost in [(1, "ada", 1.5), (1, "ada", 0.5), (3, ODD, 4)]:
            usage = {"prompt_tokens": 1000, "completion_tokens": 200}
            usage |= {"prompt_tokens_details": {"cached_tokens": 600}}
            call = {"key_id": key_id, "model": "chat", "user": user, "usage": usage, "cost": cost}
            when = f"{first.replace(day=day)}T00:30:00.000Z"
            await store.commit(
                Append("audit", json.encode({"timestamp": when, "type": "model_call", **call}))
            )

    in_store(tmp_path / "data", spend)
    console = Console(new_page(timezone_id="America/Los_Angeles"), gateway)
    page = console.open("usage")
    expect(page.get_by_text("No model calls in")).to_be_visible()
    page.get_by_role("link", name="Previous month").click()
    expect(page.locator(".tiles strong")).to_have_text(["$6.00", "3", "3K", "600"])
    expect(page.locator(".tiles")).to_contain_text("1.8K cached (60%)")

    columns = page.get_by_role("list", name="Spend by day").get_by_role("listitem")
    heights = [columns.nth(day).locator("i").bounding_box()["height"] for day in (0, 2)]
    assert heights[0] / heights[1] == pytest.approx(0.5, abs=0.01)
    console.tab_to(columns.nth(2))
    for _ in range(2):
        page.keyboard.press("ArrowLeft")
    expect(page.get_by_text(f"{first:%b} 1: $2.00")).to_have_css("opacity", "1")
    console.press("Calls")
    expect(page.get_by_role("list", name="Calls by day")).to_contain_text(f"{first:%b} 1: 2")

    users = page.get_by_role("table", name="Spend by user").locator("tbody tr")
    expect(users).to_contain_text(["$4.00", "$2.00"])
    assert_shown_as_text(users.first)
    users.first.get_by_role("link", name="storefront").click()
    expect(page.get_by_role("table", name="Keys")).to_contain_text("storefront")


def test_two_apps_users_are_told_apart_and_can_be_filtered(page, own_gateway, tmp_path):
    gateway, usage = own_gateway(), {"prompt_tokens": 1000, "completion_tokens": 200}
    shop = gateway.info(gateway.key(can_mint=True, key_alias="shop"))["token_id"]
    call = {"timestamp": "2026-01-31T23:30:00.000Z", "type": "model_call", "model": "chat", "usage": usage}
    spent = [(shop, "1", 3), ("issuer:blog", "1", 2), (shop, "2", 1)]
    records = [json.encode(call | {"key_id": key, "user": user, "cost": cost}) for key, user, cost in spent]
    in_store(tmp_path / "data", lambda store: store.commit(*(Append("audit", each) for each in records)))
    page = Console(page, gateway).open("usage?month=2026-01")
    users = page.get_by_role("table", name="Spend by user").locator("tbody tr td:first-child")
    expect(users).to_have_text(["1 of shop", "1 of issuer:blog", "2 of shop"])
    for label, value, left in [
        ("User", "1 ", ["1 of shop", "1 of issuer:blog"]),
        ("Key id or alias", "shop", ["1 of shop"]),
    ]:
        page.get_by_role("textbox", name=label).fill(value)
        page.get_by_role("button", name="Filter").click()
        expect(users).to_have_text(left)
    page.reload()
    expect(page.locator(".tiles strong").first).to_have_text("$3.00")


def test_a_scale_of_half_cents_is_not_rounded(page, own_gateway, tmp_path):
    gateway, usage = own_gateway(), {"prompt_tokens": 1000, "completion_tokens": 200}
    call = {"type": "model_call", "key_id": "master", "model": "chat", "usage": usage, "cost": 0.019}
    record = json.encode({"timestamp": "2026-01-01T00:30:00.000Z", **call})
    in_store(tmp_path / "data", lambda store: store.commit(Append("audit", record)))
    scale = Console(page, gateway).open("usage?month=2026-01").locator(".scale span")
    expect(scale).to_have_text(["$0.00", "$0.005", "$0.01", "$0.015", "$0.02"])
