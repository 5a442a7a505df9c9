"""The way into this package: `Runs` for routes, and `RunRuntime` for the app that assembles the gateway."""

import asyncio
import socket
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wispgate import audit
from wispgate.access.auth.authenticator import Authenticator, Identity
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks
from wispgate.config import Config, Settings
from wispgate.core.background import BackgroundTasks
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, not_found
from wispgate.core.messages import Message, ToolCall, Turn
from wispgate.core.sanitize import Secrets
from wispgate.net.clients import HttpClients
from wispgate.oauth.codes import unknown_code
from wispgate.policy import Policy
from wispgate.providers.model_client import ModelClient
from wispgate.providers.output import Emit
from wispgate.runs import erasure, retention
from wispgate.runs.approvals import notices
from wispgate.runs.approvals.approvals import Approval, Approvals
from wispgate.runs.context.taint import TaintTracker
from wispgate.runs.engine import webhooks
from wispgate.runs.engine.model_step import RunDeps
from wispgate.runs.engine.scheduler import Scheduler
from wispgate.runs.gate import checks, client_tools, signals
from wispgate.runs.gate.approval_step import ApprovalStep
from wispgate.runs.gate.gate import Gate
from wispgate.runs.gate.suspension import Suspender
from wispgate.runs.intake import direct_call, idempotency
from wispgate.runs.intake.intake import FALLBACK_WAKE_SECONDS, Intake
from wispgate.runs.intake.request import ReplyCursor, RunRequest
from wispgate.runs.journal import cancellation, messages, reader, timers
from wispgate.runs.replies import LiveReply, ReplyProjection
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, Status
from wispgate.runs.stream import RunEvent, RunEventStream
from wispgate.store import Store
from wispgate.tools.catalogue import Catalogue
from wispgate.wire.client_api import ClientFunction

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.grants import OAuthGrant

_CANCEL_TIMEOUT = 2
_RECHECK_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Runs:
    """Everything that a route may do with runs and approvals, under one config.

    A method that ends a wait also wakes the scheduler. With `will_resume` it doesn't, because the request
    that called it goes on to resume the run itself.
    """

    approvals: Approvals
    """For reading them. A decision goes through `decide`."""
    _settings: Settings
    _policies: Mapping[str, Policy]
    _store: Store
    _scheduler: Scheduler
    _intake: Intake
    _taint: TaintTracker
    _authenticator: Authenticator
    _catalogue: Catalogue
    _connections: "Connections | None"

    # Starting

    def is_gated(self, caller: Caller) -> bool:
        """Return True if the caller has server tools, or a policy over its own, so that it needs runs."""
        return self._catalogue.has_any(caller) or checks.are_governed(self._policies, caller)

    def find_stubs(self, caller: Caller, functions: Iterable[ClientFunction]) -> tuple[str, ...]:
        """Return the names of the stubs among a client's tools."""
        return client_tools.find_stubs(functions, self._catalogue, caller)

    async def list_stubs(self, caller: Caller) -> list[dict[str, Any]]:
        """Return a stub for each server tool that the caller was granted."""
        return list(map(client_tools.describe_stub, await self._catalogue.granted(caller)))

    async def with_history_of(self, run: Run, request: RunRequest) -> RunRequest:
        """Put an earlier run's whole conversation before a request that sends only what is new."""
        # One message stands for the run's rounds, as it does for a client that keeps only text.
        last = run.events[-1]
        notice = last.notice if isinstance(last, ev.RunSuspended) else ""
        stand_in = Message("assistant", notice or notices.compose(run.id, [], []), run_id=run.id)
        history = await messages.load(self._store, run.request.history)
        return replace(request, prior_history=tuple(history), messages=[stand_in, *request.messages])

    async def start(self, request: RunRequest) -> ReplyCursor:
        """Start a run, or continue or rejoin the one that the request refers to."""
        return await self._intake.admit(request)

    def direct_call(
        self, caller: Caller, call: ToolCall, request_id: int | str, arrived: float
    ) -> direct_call.DirectCall:
        """Return the handle of an MCP request for one tool call. Nothing has started yet."""
        return direct_call.DirectCall(
            self._store, self._scheduler, self._catalogue, self._taint, caller, call, request_id, arrived
        )

    async def note_direct_call_cancelled(self, caller: Caller, request_id: int | str) -> None:
        await direct_call.note_cancelled(self._store, caller, request_id)

    # Following

    def stream(self, identity: Identity, run_id: str, start: int = 0) -> RunEventStream:
        """Return an unfed stream of the run's events after the first `start`, as that reader may see them."""
        links = notices.Links(self._settings, identity)
        grant = identity.caller.grant  # The reader's, since the run may be another key's.
        return RunEventStream(run_id, start=start, links=links, hide_reasoning=grant.hide_reasoning)

    async def reply(
        self, identity: Identity, cursor: ReplyCursor, projection: ReplyProjection, emit: Emit
    ) -> Turn:
        """Emit a reply's deltas as they come, and return its end. Cancel this if the client leaves."""
        events = self.stream(identity, cursor.run_id, cursor.start)
        return await LiveReply(self._scheduler, cursor, events, projection).send(emit)

    async def follow(
        self, run: Run, stream: RunEventStream, credential: str, *, if_gone: GatewayError, live: bool = False
    ) -> AsyncGenerator[list[RunEvent]]:
        """Yield the run's events so far, then each new batch, without keeping the run going or stopping it.

        It never ends, but raises once the credential or the run is gone. A quiet run gives an empty batch now
        and then. With `live`, a background run's deltas may come before they are stored.
        """
        yield stream.feed(run.events)
        if live and run.is_background:  # Any other run is kept going by its subscribers.
            with self._scheduler.subscribers(run.id).subscribe(len(run.events)) as subscription:
                subscription.mark_satisfied()
                while True:
                    batch = await subscription.next(_RECHECK_SECONDS)
                    await self._authenticator.authenticate(credential)
                    yield stream.feed(batch)
        cursor = 0
        while True:
            batch, cursor = await reader.read_events(
                self._store, run.id, seen=len(stream.run.events), cursor=cursor, wait=_RECHECK_SECONDS
            )
            await self._authenticator.authenticate(credential)
            if not batch and await reader.is_gone(self._store, run.id):
                raise if_gone
            yield stream.feed(batch)

    async def mark_fetched(self, caller: Caller, run: Run) -> None:
        """Count a completed background run as delivered if its own user reads it, since it has no reply."""
        if run.is_background and run.status == "completed" and caller.owner == run.owner:
            await idempotency.mark_delivered(self._store, run)

    # Reading

    async def get(self, caller: Caller, run_id: str) -> Run:
        """Return the run, or raise a 404 if there is none that the caller may see."""
        if run := await self.find(caller, run_id):
            return run
        raise not_found("run", run_id)

    async def find(self, caller: Caller, run_id: str) -> Run | None:
        """Return the run, or None if there is none that the caller may see."""
        run = await reader.find_run(self._store, run_id)
        return run if run and caller.may_see(run.owner) else None

    def list_runs(
        self, caller: Caller, *, status: Status | None, after: str | None, limit: int
    ) -> AsyncIterator[tuple[Run, str]]:
        """Yield the caller's runs, newest first, each with the `after` that leads past it."""
        return reader.newest_first(self._store, caller, status, after, limit)

    async def history(self, run: Run) -> list[Message]:
        """Return the messages before the run's own, without memories, which may hold operators' notes."""
        history = await messages.load(self._store, run.request.history, allow_gaps=True)
        return [message for message in history if not message.memory]

    # Approvals

    async def resolve_link(self, secret: str) -> tuple[Approval, Caller]:
        """Return the approval that a notice's link is for, and the caller as whom the link acts."""
        return await notices.follow_link(self.approvals, self._authenticator, secret)

    async def decide(
        self,
        caller: Caller,
        approval_id: str,
        *,
        approve: bool,
        reason: str | None,
        via: str | None = None,
        will_resume: bool = False,
    ) -> Approval:
        """Decide an approval, and return it as it stands afterwards: an earlier decision prevails."""
        wake_in = FALLBACK_WAKE_SECONDS if will_resume else 0
        approval = await self.approvals.decide(
            caller, approval_id, approve=approve, reason=reason, wake_in=wake_in, via=via
        )
        if not will_resume:
            self._scheduler.wake()
        return approval

    # Signals

    async def signal(self, caller: Caller, run: Run, name: str, data: Any) -> None:
        """Send a run a signal, which is kept until one of its calls waits for it."""
        await self._require_grant_of(run, caller)
        await signals.send(self._store, self._settings, run, name, data, caller, wake_in=0)
        self._scheduler.wake()

    async def answer(self, caller: Caller, run: Run, data: Any) -> None:
        """Answer a run's question, for a request that goes on to resume the run under its own grant."""
        await signals.send(
            self._store, self._settings, run, signals.ANSWER, data, caller, FALLBACK_WAKE_SECONDS
        )

    async def confirm_connection(
        self, caller: Caller, code: str, *, will_resume: bool = False
    ) -> "OAuthGrant | None":
        """Confirm an OAuth grant, and signal the calls that wait for it. None if the code was used before."""
        if not self._connections:
            raise unknown_code()
        wake_in = FALLBACK_WAKE_SECONDS if will_resume else 0
        signal_changes = partial(signals.consent_granted_changes, self._settings, caller, wake_in)
        grant = await self._connections.flows.confirm(caller, code, signal_changes)
        if not will_resume:
            self._scheduler.wake()
        return grant

    async def _require_grant_of(self, run: Run, sender: Caller) -> None:
        """Refuse a signal from a narrower credential, since the model acts on it with the run's grant."""
        if sender.kind == "master" or run.ended:
            return
        try:
            owner = await self._authenticator.refresh(run.request.caller)
        except GatewayError as error:
            if error.problem.status >= 500:
                raise
            owner = run.request.caller  # Its key is blocked or gone, which is no fault of the sender's.
        model = run.request.prompt.model
        if model and owner.grant.has_model(model) and not sender.grant.has_model(model):
            raise GatewayError(403, "model_not_granted", "This credential was not granted the run's model.")
        if owner.agent:
            sender = self._authenticator.as_agent(sender, owner.agent)
        names = {tool.spec.name for tool in await self._catalogue.granted(sender)}
        if any(tool.spec.name not in names for tool in await self._catalogue.granted(owner)):
            message = "This credential was not granted all of the run's tools."
            raise GatewayError(403, "tool_not_granted", message)

    # Cancelling and erasing

    async def cancel(self, caller: Caller, run: Run) -> Run:
        """Ask a run to stop. Return it once it has, or after a short wait."""
        deadline = time.monotonic() + _CANCEL_TIMEOUT
        if not run.is_final:
            record = audit.record("run_cancelled", caller, run_id=run.id)
            await self._store.commit(*cancellation.request_changes(run.id), record, durable=True)
            self._scheduler.wake()
        while not run.is_final and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            run = await self.get(caller, run.id)
        return run

    async def erase(self, caller: Caller, run: Run) -> None:
        """Cancel a run and delete it."""
        await self.cancel(caller, run)
        await erasure.erase_run(self._store, self._settings, run.id)

    async def erase_user(self, user_id: str, key_id: str | None) -> Counter[str]:
        """Delete a user's runs and other records, and count them by kind. It is safe to repeat."""
        return await erasure.erase_user(self._store, self._settings, user_id, key_id)

    async def erase_decisions(self, user_id: str, key_id: str | None) -> None:
        """Take a user's name, claims and reasons off the approvals that they decided for others."""
        await erasure.erase_decisions(self.approvals, user_id, key_id)


class RunRuntime:
    """The parts of runs that last as long as the process: the scheduler and the background tasks."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._scheduler = Scheduler(store)
        self._tasks = BackgroundTasks()

    def configure(
        self,
        config: Config,
        *,
        authenticator: Authenticator,
        models: ModelClient,
        catalogue: Catalogue,
        agents: Mapping[str, Agent],
        hooks: Hooks,
        connections: "Connections | None",
        secrets: Secrets,
    ) -> Runs:
        """Assemble the service for a config. Runs under way change to it from their next step."""
        self._config = config
        settings = config.settings
        approvals = Approvals(self._store, settings)
        authorizer = checks.Authorizer(catalogue, config.policies, authenticator, hooks, settings)
        suspender = Suspender(catalogue, connections, settings)
        gate = Gate(authorizer, ApprovalStep(approvals, settings), suspender, hooks, secrets, settings.limits)
        self._scheduler.reconfigure(RunDeps(settings, models, gate, catalogue, authenticator, hooks, agents))
        taint = TaintTracker(catalogue, config.policies)
        intake = Intake(self._store, self._scheduler, approvals, taint, agents, models, hooks)
        return Runs(
            approvals,
            settings,
            config.policies,
            self._store,
            self._scheduler,
            intake,
            taint,
            authenticator,
            catalogue,
            connections,
        )

    def start(self, clients: HttpClients, *, only_own: bool) -> None:
        """Begin to resume due runs, send webhooks and apply retention.

        A command passes `only_own`. It resumes no other process's runs, and since its config may be anyone's,
        it has no say in what is deleted.
        """
        self._scheduler.start(only_own=only_own)
        sending = webhooks.keep_sending(self._store, clients, lambda: self._config.settings.webhook)
        self._tasks.start("webhooks", sending)
        name = f"{socket.gethostname()} {self._config.path.resolve()}"
        lifetimes = retention.SharedLifetimes(self._store, lambda: self._config.settings, name)
        sweep = retention.RetentionSweep(self._store, None if only_own else lifetimes)
        self._tasks.repeat("retention", sweep.run, every=retention.SWEEP_SECONDS)

    async def is_live(self, run_id: str) -> bool:
        """Return True while the run is running or waiting, on any process."""
        return await timers.is_live(self._store, run_id)

    def stop_resuming(self) -> None:
        """Leave due runs to other processes."""
        self._scheduler.stop_sweeping()

    async def drain(self, timeout: float) -> None:
        """Wait for the runs on this process to end or be suspended."""
        await self._scheduler.drain(timeout)

    async def close(self) -> None:
        """Cancel everything. Runs that were still here are resumed when their leases end."""
        await self._tasks.close()
        await self._scheduler.close()
