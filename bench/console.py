"""How long the console's pages take on a large store, beside a small one: `python -m bench.console`.

Two gateways run side by side, and Chromium loads each page from one and then the other.
"""

import argparse
import asyncio
import json
import os
import secrets
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import Browser, Page, sync_playwright

from bench import BenchError, machine
from bench.server import free_port, http_probe, serve
from wispgate import audit
from wispgate.access.auth.keys import Key, Keys, hash_secret, key_name_for, new_secret
from wispgate.core.caller import MASTER, Caller, Grant
from wispgate.core.usage_limits import UsageLimits
from wispgate.store import Append, open_store

MASTER_KEY = f"sk-{secrets.token_hex(16)}"
SMALL = (500, 100)
"""Records and keys: enough to fill each page's first screen, so that both stores draw as much."""
RUNS = 25
USAGE = {"prompt_tokens": 812, "completion_tokens": 96, "total_tokens": 908}

# Each page's address, and what shows that it is ready.
PAGES = {
    "Approvals": ("approvals", ".approval"),
    "Runs": ("runs", "tbody tr"),
    "A run": ("runs/{run_id}", ".timeline .call"),
    "Audit log": ("audit", "tbody tr"),
    "Audit log, one user": ("audit?user=user-7", "tbody tr"),
    "Audit log, no match": ("audit?type=model_call&function=add_task", ".empty"),
    "Keys": ("keys", "tbody tr"),
    "Keys, a search": ("keys?search=team-7", "tbody tr"),
    "Usage": ("usage", ".rankings tbody tr"),
    "Tools": ("tools", "tbody tr"),
    "Playground": ("playground", ".composer"),
}

_WHEN_READY = """selector => new Promise((resolve, reject) => {
  const look = () => {
    const isLoading = [...document.querySelectorAll(".loading")].some((each) => each.checkVisibility());
    if (performance.now() > 60_000) reject(new Error(`No ${selector} in: ${document.body.innerText}`));
    else if (isLoading || !document.querySelector(selector)) requestAnimationFrame(look);
    else {
      const calls = performance.getEntriesByType("resource").filter((each) => each.initiatorType === "fetch");
      resolve([performance.now(), Math.max(...calls.map((each) => each.responseEnd - each.requestStart))]);
    }
  };
  look();
})"""


def _record(n: int, caller: Caller) -> Append:
    if n % 10:
        return audit.record("model_call", caller, model="echo", usage=USAGE, cost=0.003, duration_ms=731)
    call = {"run_id": f"run_{n:024}", "function": "add_task", "tier": "write"}
    return audit.record("function_started", caller, **call, args={"title": "Water the plants"})


async def _fill(directory: Path, records: int, keys: int) -> None:
    """Each key has its own user, and they take turns."""
    store, callers = await open_store("", directory), []
    for n in range(keys):
        secret, now = new_secret(), time.time()
        names = {
            "id": f"key_{n:024}",
            "alias": f"team-{n}",
            "user_id": f"user-{n}",
            "name": key_name_for(secret),
        }
        terms = {"grant": Grant(models=("*",)), "limits": UsageLimits(max_budget=10)}
        key = Key(**names, **terms, hash=hash_secret(secret), created_at=now, budget_since=now)
        await Keys(store).create(key, by=MASTER, spent=n * 10**6)
        callers.append(Caller("key", key.id, key.grant, key.user_id))
    for first in range(keys, records, 1000):
        numbers = range(first, min(first + 1000, records))
        await store.commit(*(_record(n, callers[n % keys]) for n in numbers))
    await store.close()


@contextmanager
def _gateway(directory: Path, records: int, keys: int) -> Iterator[tuple[str, str]]:
    """Gives its address and the id of a run, once its log is sealed and summed."""
    asyncio.run(_fill(directory / "data", records, keys))
    steps = [{"calls": [{"name": "kv_set", "arguments": {"key": "colour", "value": "green"}}]}]
    models = {"echo": {"provider": "mock", "script": [{"steps": steps}]}}
    settings = {"master_key": MASTER_KEY, "secret_key": secrets.token_hex(32), "data_dir": "data"}
    (config := directory / "wispgate.yaml").write_text(json.dumps(settings | {"models": models}))
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "wispgate", "serve", "--config", str(config), "--port", str(port)]
    probe = http_probe("/health/readiness")
    with (
        serve(command, port=port, probe=probe, log=directory / "log", core=machine.SUBJECT_CORE),
        httpx.Client(base_url=url, timeout=600, trust_env=False) as http,
    ):

        def ask(path: str, body: dict | None = None, key: str = MASTER_KEY) -> dict:
            method, headers = "GET" if body is None else "POST", {"authorization": f"Bearer {key}"}
            return http.request(method, path, json=body, headers=headers).raise_for_status().json()

        for n in range(RUNS):
            key = ask("/key/generate", {"tools": ["kv"], "user_id": f"asker-{n}"})["key"]
            request = {"model": "echo", "messages": [{"role": "user", "content": "Go."}], "background": True}
            run_id = ask("/v1/chat/completions", request, key)["id"]
        ask("/admin/usage?group_by=day")
        held = ask("/admin/audit/checkpoint", {})["id"], ask("/key/list")["total_count"]
        if held[0] < records or held[1] < keys:
            raise BenchError(f"The store has only {held[0]} records and {held[1]} keys.")
        yield url, run_id


def _signed_in(browser: Browser, url: str) -> Page:
    page = browser.new_context().new_page()
    if not page.request.post(f"{url}/console/session", data={"master_key": MASTER_KEY}).ok:
        raise BenchError("Could not sign in to the console.")
    return page


def _load(page: Page, address: str, ready: str) -> tuple[float, float]:
    """In ms: from navigating until the content is there, and the slowest request to the API."""
    page.goto(address, wait_until="commit")
    times = page.evaluate(_WHEN_READY, ready)
    page.goto("about:blank")
    return times


def _report(browser: Browser, gateways: list[tuple[str, str]], rounds: int) -> None:
    pages = [_signed_in(browser, url) for url, _ in gateways]
    print("| Page | Small, ms | Large, ms | Ratio | Slowest request: small, ms | Large, ms |")
    print("|---|---|---|---|---|---|")
    for name, (place, ready) in PAGES.items():
        addresses = [f"{url}/console/#/{place.format(run_id=run_id)}" for url, run_id in gateways]
        loads = [
            [_load(*each, ready) for each in zip(pages, addresses, strict=True)] for _ in range(rounds + 1)
        ]
        del loads[0]  # It filled the browser's cache.
        small, large = (
            [statistics.median(each[side][figure] for each in loads) for figure in (0, 1)] for side in (0, 1)
        )
        times = f"{small[0]:.0f} | {large[0]:.0f} | {large[0] / small[0]:.2f}x"
        print(f"| {name} | {times} | {small[1]:.0f} | {large[1]:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.console", description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument(
        "--rounds", type=int, default=9, help="loads of each page, of which the median counts"
    )
    options = parser.parse_args()
    if options.keys < SMALL[1] or options.records < 2 * options.keys or options.rounds < 1:
        parser.error(f"--keys is at least {SMALL[1]}, --records at least twice that, and --rounds at least 1")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        parser.error("this needs chromium on the path")
    with ExitStack() as stack:
        gateways = []
        for size in (SMALL, (options.records, options.keys)):
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            gateways.append(stack.enter_context(_gateway(directory, *size)))
        chromium = stack.enter_context(sync_playwright()).chromium
        browser = chromium.launch(executable_path=program)
        print(
            f"{options.records} records and {options.keys} keys beside {SMALL[0]} and {SMALL[1]}, on SQLite"
        )
        print(f"{machine.describe()}, Chromium {browser.version}\n")
        _report(browser, gateways, options.rounds)
        print(f"\nLoad average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(str(error))
