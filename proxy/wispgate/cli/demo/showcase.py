"""The task manager: a gateway, the page with its back end, and a notes service, until Ctrl-C."""

import json
import os
import secrets
import shutil
import sys
import threading
import time
import webbrowser
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import httpx
from ruamel.yaml import YAML

from wispgate.cli.demo import loopback, notes, site
from wispgate.cli.demo.gateway import Gateway, client_of, temporary_gateway
from wispgate.cli.demo.models import RealModel
from wispgate.cli.demo.screen import Screen
from wispgate.cli.terminal import dollars, shown

_PROJECT = Path(__file__).with_name("project")
# Each load of the page gets a new token, so the key that mints them has a budget too.
_TOKEN_BUDGET, _WHOLE_BUDGET = 0.5, 2.0


def run(screen: Screen, model: RealModel | None) -> None:
    with ExitStack() as stack:
        with screen.busy("Starting the task manager"):
            gateway, page = _start(stack, model)
        # From here on, Ctrl-C is how it is meant to end.
        with suppress(KeyboardInterrupt):
            _announce(screen, gateway, page, model)
            if screen.is_watched and _has_a_desktop():
                # Some browsers don't return until they are closed.
                threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()
            while gateway.process.poll() is None:
                time.sleep(0.2)
            raise click.ClickException(f"The demo's gateway stopped, with status {gateway.process.poll()}.")


def _start(stack: ExitStack, model: RealModel | None) -> tuple[Gateway, str]:
    for_site, for_notes = stack.enter_context(loopback.listen()), stack.enter_context(loopback.listen())
    page, notes_url = loopback.url_of(for_site), loopback.url_of(for_notes)
    # The gateway's config has to name its address, for sign-ins to come back to.
    with loopback.listen() as free:
        url, port = loopback.url_of(free), free.getsockname()[1]
    tasks_token = secrets.token_urlsafe(32)
    variables = {
        "DEMO_GATEWAY": url,
        "DEMO_SITE": page,
        "DEMO_NOTES": notes_url,
        "DEMO_TASKS_TOKEN": tasks_token,
    }

    # Entered first and so left last, once the gateway has closed its connections to them.
    servers = stack.enter_context(ExitStack())
    gateway = stack.enter_context(temporary_gateway(partial(_write_project, model), port, variables))
    is_paid = bool(model and model.is_paid)
    minter = site.Minter(url, _minting_key(gateway, page, is_paid), _TOKEN_BUDGET if is_paid else None)
    app = site.create_app(minter, tasks_token, model.name if model else None)
    servers.enter_context(loopback.serving(app, for_site, site.allowed_content(url)))
    app = notes.create_app(notes_url, f"{url}/oauth/callback")
    servers.enter_context(loopback.serving(app, for_notes, notes.allowed_content(url)))
    return gateway, page


def _write_project(model: RealModel | None, folder: Path) -> None:
    shutil.copytree(_PROJECT / "policies", folder / "policies", copy_function=shutil.copyfile)
    config = YAML(typ="safe").load(_PROJECT / "wispgate.yaml")
    if model:
        config["models"] = {"real": model.config}
        config["agents"]["assistant"]["model"] = "real"
    (folder / "wispgate.yaml").write_text(json.dumps(config, ensure_ascii=False), encoding="utf-8")


def _minting_key(gateway: Gateway, page: str, is_paid: bool) -> str:
    wanted: dict[str, Any] = {
        "key_alias": "task-manager",
        "can_mint": True,
        "models": ["assistant"],
        "tools": ["*"],
        "policy": "tasks",
        "origins": [page],
        "max_budget": _WHOLE_BUDGET if is_paid else None,
        # A call reserves the most that it could cost, which for a dear model would be a token's whole budget.
        "max_output_tokens": 4096,
    }
    try:
        with client_of(gateway.url, gateway.master_key) as operator:
            return str(operator.post("/key/generate", json=wanted).raise_for_status().json()["key"])
    except httpx.HTTPError as error:
        raise click.ClickException(f"The demo's gateway failed: {shown(str(error))}") from None


def _announce(screen: Screen, gateway: Gateway, page: str, model: RealModel | None) -> None:
    fields = {"Page": page}
    if model:
        fields["Model"] = shown(f"{model.name}, through {model.source}")
    else:
        fields["Model"] = "scripted. For a real one, set OPENAI_API_KEY or pass --model ollama."
    if model and model.is_paid:
        fields["Budget"] = f"{dollars(_WHOLE_BUDGET)} in all"
    screen.fields("A task manager, in your browser", fields)
    console = {"Console": f"{gateway.url}/console/", "Master key": gateway.master_key}
    screen.fields("The operator's side: sign in with the master key", console)
    screen.remark("Ctrl-C stops the demo and deletes its data.")


def _has_a_desktop() -> bool:
    """Without one, Python would start a text browser, over what was just printed."""
    return sys.platform in ("darwin", "win32") or any(
        map(os.getenv, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
    )
