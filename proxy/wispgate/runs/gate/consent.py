"""Calls that wait for their user to connect an account, and waking them when the user has."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.tool import Consent
from wispgate.runs.gate import signals
from wispgate.runs.gate.call_record import RefusedError, Trail
from wispgate.runs.journal import timers
from wispgate.runs.state.run import run_of
from wispgate.runs.state.waits import ConsentWait, Wait
from wispgate.store import Change, StoreDownError

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections

_MOST_TIMES = 3


async def ask(connections: "Connections | None", settings: Settings, trail: Trail, needed: Consent) -> Wait:
    call, caller, name = trail.call, trail.journal.run.asked.caller, needed.connection
    if not (connections and name in settings.connections and caller.grant.may_connect(f"{name}__")):
        raise RefusedError("errored", f"The user has not connected {name}, and can't with this credential.")
    if call.consents >= _MOST_TIMES:
        raise RefusedError("errored", f"{name} still refuses this call after {_MOST_TIMES} sign-ins.")
    until = time.time() + settings.approvals.expires
    try:
        link = await connections.flows.begin(caller, needed, until, call_id=call.id)
    except StoreDownError:
        raise
    except GatewayError as error:
        raise RefusedError("errored", f"The user can't connect {name} just now. {error}") from None
    return ConsentWait(call.id, until, signal=_signal(call.id), server=name, link=link)


def waking(settings: Settings, caller: Caller, wake_in: float, call_ids: Sequence[str]) -> list[Change]:
    """For the commit that confirms a grant."""
    runs = {call_id: run_of(call_id) or "" for call_id in call_ids}
    return [
        *(
            signals.from_gateway(run_id, caller, _signal(call_id), settings)
            for call_id, run_id in runs.items()
        ),
        *(timers.at(run_id, time.time() + wake_in) for run_id in set(runs.values())),
    ]


def _signal(call_id: str) -> str:
    """No client can send a signal with a dot in its name."""
    return f"connected.{call_id}"
