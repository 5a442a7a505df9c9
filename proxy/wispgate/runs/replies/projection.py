"""A run's events as one turn, with the server's calls hidden. No I/O."""

from msgspec.structs import replace

from wispgate.core.errors import GatewayError
from wispgate.core.messages import GAP, Answerer, Delta, Prompt, Turn
from wispgate.core.usage import Usage
from wispgate.runs.approvals import notices
from wispgate.runs.approvals.links import Links
from wispgate.runs.journal.writer import LeaseLostError
from wispgate.runs.state import events as ev


class Telling:
    def __init__(self, prompt: Prompt, links: Links) -> None:
        self._prompt, self._links = prompt, links
        self._out: list[Delta] = []
        self._usage, self._last = Usage(), Turn((), "stop", Usage())
        self._round: list[str] = []
        self._has_text = self._needs_gap = False
        self._noticed = ""
        self.answerer: Answerer | None = None
        """Of the first round."""
        self.parked: ev.Parked | None = None

    def take(self) -> list[Delta]:
        """Returns the deltas since the last call, without reasoning if the reader may not see it."""
        out, self._out = self._out, []
        if self._links.reader.caller.grant.hide_reasoning:  # The run may be another key's.
            return [each.without_reasoning() for each in out]
        return out

    def read(self, event: ev.Event) -> Turn | None:
        """Gives the turn when the reply is whole."""
        match event:
            case ev.Said():
                self.answerer = self.answerer or event.by
                self._round.append(event.text)
                self._say("" if self._prompt.structured else event.text, event.reasoning)
                if event.block:
                    self._out.append(Delta(block=event.block))
            case ev.TurnEnded(turn, correction):
                self._usage, self._last = self._usage + turn.usage, turn
                if self._prompt.structured and turn.refused:
                    self._out.append(Delta(refusal="".join(self._round)))
                elif self._prompt.structured and not turn.calls and not correction:
                    self._say("".join(self._round))
                self._round, self._needs_gap = [], self._has_text
            case ev.SubTurnEnded():
                self._usage += event.turn.usage
            case ev.Asked() | ev.Resumed():
                if any(self._round) and not self._prompt.structured:
                    raise LeaseLostError  # Half a round went out, and it will now be said anew.
                self.parked, self._round = None, []
            case ev.Parked() if event.handed:
                return Turn(event.handed, "tool_calls", self._usage)
            case ev.Parked():
                self.parked = event
            case ev.Ended(status="completed"):
                return replace(self._last, calls=(), usage=self._usage)
            case ev.Ended() if event.problem:
                raise GatewayError.of(event.problem)
        return None

    def hold(self, *, is_late: bool) -> Turn | None:
        """For when there are no more events yet. A run that waits may end its reply with a notice."""
        if self.parked is None:
            return None
        is_over = self.parked.asks_user or is_late
        for_a_person = any(wait.approval_id for wait in self.parked.waits)
        is_live = self._prompt.stream and not self._prompt.structured
        if self.parked.notice != self._noticed and (is_over or (for_a_person and is_live)):
            self._noticed = self.parked.notice
            self._say(notices.with_links(self.parked, self._links))
            self._needs_gap = True
        return Turn((), "stop", self._usage) if is_over else None

    def _say(self, text: str, reasoning: str = "") -> None:
        if text:
            text = GAP + text if self._needs_gap else text
            self._has_text, self._needs_gap = True, False
        self._out.append(Delta(text, reasoning))
