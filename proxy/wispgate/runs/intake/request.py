"""A request for a run in no particular API's shape, and where in the run its reply begins."""

from itertools import takewhile

from msgspec import Struct

from wispgate.core.caller import Caller
from wispgate.core.messages import Message, Prompt
from wispgate.runs.state.run import run_id_for


class RunRequest(Struct, frozen=True, kw_only=True):
    """A parsed request that starts a run or continues one."""

    caller: Caller
    prompt: Prompt
    messages: list[Message]
    prior_history: tuple[Message, ...] = ()
    """The true history before `messages`, for a client that didn't send it."""
    stubs: tuple[str, ...]
    hold_until: float
    """Until when the reply stays open while the run waits."""
    background: bool = False
    idempotency_key: str = ""
    has_connection_code: bool = False
    """True if its last message held the code that confirmed a connection."""

    def split_results(self) -> tuple[dict[str, Message], list[Message]]:
        """Return the results for the latest run's calls since the model last spoke, and what follows them."""
        results: dict[str, Message] = {}
        after: list[Message] = []
        for message in reversed(self.messages):
            if message.role == "assistant":
                break
            if message.role == "tool" and message.call_id and run_id_for(message.call_id):
                results.setdefault(message.call_id, message)
            elif message.role == "function" or (message.role != "tool" and not results):
                after.insert(0, message)
        return results, after

    def user_answers(self) -> list[Message]:
        """Return the user's last message. With a code, include those just before: a typo gets no reply."""
        latest = reversed(self.messages if self.has_connection_code else self.messages[-1:])
        return [*takewhile(lambda message: message.role == "user", latest)][::-1]


class ReplyCursor(Struct, frozen=True):
    """Where in a run a request's reply begins."""

    run_id: str
    start: int
    """How many of the run's events come before the reply."""
    hold_until: float
    has_written: bool
    """True if the run had started a write when the request was admitted."""
