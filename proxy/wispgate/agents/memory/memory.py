"""One agent's memory, wherever it is kept."""

import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import get_args

import structlog

from wispgate.agents.memory.base import Exchange, Keeper
from wispgate.agents.memory.recollection import recollection
from wispgate.agents.tokens import tokens_in
from wispgate.config import Config
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest, new_id
from wispgate.core.messages import Message
from wispgate.core.secrets import Secrets
from wispgate.core.units import iso_time
from wispgate.policy import Label
from wispgate.store import Put, Store

_LONGEST = 4000
"""In characters, of a query and of each side of an exchange."""
_MOST_RECALLED = 20
_MOST_TURNS_KEPT = 10
"""How many turns' full allowances of recalled memory one prompt may hold."""

log = structlog.get_logger()


class MemoryFailedError(GatewayError):
    def __init__(self) -> None:
        super().__init__(502, "memory_failed", "The agent's memory failed. The gateway's log has the cause.")


class Memory:
    """A caller without a user has none, since strangers may share its key."""

    def __init__(self, config: Config, store: Store, agent: str) -> None:
        self._agent, self._tokens = agent, config.settings.agents[agent].memory_tokens
        self._keeper, self._secrets = _keeper(config, store, agent), Secrets(config.secrets)
        self._store = store
        # Longer than any run or message that was stored before a deletion.
        self._deletions_last = 2 * (config.settings.runs.retention + config.settings.approvals.expires)

    async def version(self, caller: Caller) -> str:
        """Names this agent's memory of the user. It changes whenever the user deletes any of it."""
        deleted = await self._store.get(self._deletion_key(caller.user_id))
        return digest(self._agent, deleted and deleted.value.decode())[:16]

    def still_recalled(self, conversation: Sequence[Message], version: str) -> list[Message]:
        """Leaves out of a conversation what earlier turns recalled, unless it is of this version.

        When too much has piled up, it all goes at once, which costs the prompt cache only once.
        """
        current = [place for place, each in enumerate(conversation) if each.memory == version]
        kept: set[int] = set()
        total = 0
        for place in current:
            kept.add(place)
            total += tokens_in(conversation[place].text)
            if total > (_MOST_TURNS_KEPT - 1) * self._tokens:
                kept, total = set(), 0
        return [each for place, each in enumerate(conversation) if not each.memory or place in kept]

    async def recall(self, caller: Caller, said: str, conversation: Sequence[Message] = ()) -> Message | None:
        """Finds what bears on the user's words, and isn't in the conversation yet.

        If files or a class fail, that is logged, and the agent answers without them.
        """
        if caller.user_id is not None:
            with suppress(MemoryFailedError), self._reported("recall"):
                query = _bounded(said)
                found = await self._keeper.search(caller, query, _MOST_RECALLED)
                held = {digest(*map(_bounded, pair)) for pair in _exchanges_in(conversation)}
                new = [each for each in found.exchanges if digest(each.said, each.answer) not in held]
                shown = {line for each in conversation if each.memory for line in each.text.split("\n")}
                return recollection(replace(found, exchanges=new), query, self._tokens, shown)
        return None

    async def remember(
        self, caller: Caller, run_id: str, said: str, answer: str, labels: frozenset[str]
    ) -> None:
        if caller.user_id is None or not (said.strip() or answer.strip()):
            return
        said, answer = (_bounded(self._secrets.scrub(text)) for text in (said, answer))
        exchange = Exchange(
            id=digest(run_id)[:16],
            created_at=iso_time(time.time()),
            said=said,
            answer=answer,
            labels=tuple(label for label in get_args(Label) if label in labels),
        )
        with suppress(MemoryFailedError), self._reported("remember"):
            await self._keeper.add(caller, exchange)

    async def page(self, caller: Caller, after: str | None, limit: int) -> list[Exchange]:
        with self._reported("list"):
            return [] if caller.user_id is None else await self._keeper.page(caller, after, limit)

    async def delete(self, caller: Caller, exchange_id: str) -> bool:
        with self._reported("delete"):
            if was_there := caller.user_id is not None and await self._keeper.delete(caller, exchange_id):
                await self._note_deletion(caller.user_id)
            return was_there

    async def clear(self, caller: Caller) -> None:
        with self._reported("clear"):
            if caller.user_id is not None:
                await self._keeper.clear(caller)
                await self._note_deletion(caller.user_id)

    async def forget(self, user_id: str, key_id: str | None) -> None:
        with self._reported("forget"):
            await self._keeper.forget(user_id, key_id)
        if key_id:  # The user's conversations under other keys stay.
            await self._note_deletion(user_id)

    async def _note_deletion(self, user_id: str | None) -> None:
        """Keeps conversations under way from showing the model what they recalled before."""
        expires_at = time.time() + self._deletions_last
        await self._store.commit(
            Put(self._deletion_key(user_id), new_id("v").encode(), expires_at=expires_at)
        )

    def _deletion_key(self, user_id: str | None) -> str:
        return f"memory-deleted/{digest(self._agent, user_id)}"

    @contextmanager
    def _reported(self, step: str) -> Iterator[None]:
        try:
            yield
        except GatewayError:
            raise
        except Exception as error:
            trace = self._secrets.scrub("".join(traceback.format_exception(error)))
            log.warning("memory failed", agent=self._agent, step=step, traceback=trace)
            raise MemoryFailedError from None


def _keeper(config: Config, store: Store, name: str) -> Keeper:
    agent = config.settings.agents[name]
    if agent.memory_class:
        from wispgate.agents.memory.in_class import InClass

        return InClass(config, store, name)
    if agent.memory_dir:
        from wispgate.agents.memory.in_files import InFiles

        return InFiles(name, agent, store if config.settings.store else None)
    from wispgate.agents.memory.in_store import InStore

    return InStore(store, name, agent, config.settings.limits)


def _exchanges_in(conversation: Sequence[Message]) -> Iterator[tuple[str, str]]:
    said = ""
    for message in conversation:
        if (message.role, message.origin) == ("user", "client"):
            said = message.text
        elif message.role == "assistant" and not message.calls:
            yield said, message.text


def _bounded(text: str) -> str:
    """Both ends, since a question comes before or after what is pasted with it."""
    text = text.strip()
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]} … {text[-_LONGEST // 2 :]}"
    return text.encode(errors="replace").decode()
