"""Turns, one after another. The event loop runs only during one, so a prompt can simply block."""

import asyncio
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from wispgate.cli.chat.person import Person
from wispgate.cli.chat.screen import Screen
from wispgate.cli.chat.turn import Outcome, Turn
from wispgate.cli.client import Client
from wispgate.cli.terminal import shown
from wispgate.cli.transports import bearer, over_loopback, over_network


class Conversation:
    def __init__(self, loop: asyncio.Runner, client: Client, model: str, screen: Screen, yes: bool) -> None:
        self._loop, self._client, self.model, self._screen = loop, client, model, screen
        self._person = Person(client, screen, yes=yes)
        self._history: list[dict[str, Any]] = []

    def say(self, text: str) -> Outcome:
        """However this is left, the run doesn't go on behind the user's back."""
        turn, said = Turn(self._client, self._screen, self._person), {"role": "user", "content": text}
        try:
            return self._loop.run(turn.take(self.model, [*self._history, said]))
        except BaseException:
            self._loop.run(turn.cancel())
            raise
        finally:
            if (kept := turn.for_history()) is not None:
                self._history += [said, *kept]
            self._screen.end_line()


@contextmanager
def open_conversation(
    screen: Screen,
    *,
    config_path: Path,
    url: str | None,
    key: str | None,
    user: str | None,
    model: str | None,
    yes: bool,
) -> Iterator[Conversation]:
    if user is not None and (url is not None or key is not None):
        raise click.UsageError(
            "With --url or --key, the user is the key's: `wispgate keys create --user-id`."
        )
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(number := getattr(signal, name)) is not signal.SIG_IGN:  # as by nohup
            signal.signal(number, _leave)
    with ExitStack() as stack:
        if url is None:
            from wispgate.cli.chat import local

            config, address = stack.enter_context(local.gateway(config_path))
            http = over_loopback(address, config.settings.master_key if key is None else key)
        else:
            http = over_network(url, key, config_path)
        loop, client = stack.enter_context(asyncio.Runner()), Client(http)
        stack.callback(lambda: loop.run(http.aclose()))
        model = model or loop.run(_only_model(client))
        if url is None and key is None:
            key = loop.run(local.key_of(client, config.settings, "local" if user is None else user, model))
            http.headers.update(bearer(key))
        yield Conversation(loop, client, model, screen, yes)


def _leave(number: int, _: object) -> None:
    """By an exception, so that the run is cancelled on the way out."""
    # Python's own handler is in place except while the loop turns, where any task could be hit.
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        with suppress(RuntimeError):
            asyncio.get_running_loop().call_soon_threadsafe(sys.exit, 128 + number)
            return
    sys.exit(128 + number)


async def _only_model(client: Client) -> str:
    listed = (await client.get("/v1/models"))["data"]
    agents = [each["id"] for each in listed if each.get("agent")]
    match agents or [each["id"] for each in listed if not each.get("wildcard")]:
        case [name] if "*" not in name:
            return str(name)
        case []:
            raise click.ClickException("No agent or model is listed. Name one with --model.")
        case names:
            raise click.ClickException(f"Choose one with --model: {shown(', '.join(names))}.")
