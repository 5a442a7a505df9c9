"""A run's events as a response's items, where the server's calls show."""

from wispgate.core.messages import GAP, Block, Delta, Prompt, Turn
from wispgate.runs.approvals.links import Links
from wispgate.runs.replies.projection import Telling
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run
from wispgate.tools.catalogue import Catalogue
from wispgate.wire.responses import ids


class ItemTelling(Telling):
    def __init__(self, prompt: Prompt, links: Links, run: Run, catalogue: Catalogue) -> None:
        """`run` is as it stood before the response's first event, and is carried on from there."""
        super().__init__(prompt, links)
        self.run, self._catalogue = run, catalogue

    def read(self, event: ev.Event) -> Turn | None:
        run = self.run
        run.apply(event)
        match event:
            case ev.CallStarted() | ev.CallEnded() if not (call := run.calls[event.call_id]).for_client:
                self._tell(self._call_item(call))
            case ev.Parked(handed=[handed]) if self._is_approval(call := run.calls[handed.id]):
                about = self._about(call) | {"arguments": handed.arguments}
                self._tell({"type": "mcp_approval_request", "id": ids.of_kind("mcpr", call.id), **about})
                return Turn((), "stop", self._usage)
        turn = super().read(event)
        # The gap ends the earlier message, so that the last one is the answer alone.
        if isinstance(event, ev.TurnEnded) and any(not call.for_client for call in run.rounds[-1].calls):
            self._needs_gap = False
            if run.rounds[-1].text and not self._prompt.structured:
                self._out.append(Delta(GAP))
            self._has_text = False
        return turn

    def _is_approval(self, call: Call) -> bool:
        return not call.for_client and call.asked.name not in self.run.asked.stubs

    def _tell(self, item: Block) -> None:
        self._out.append(Delta(block=item))

    def _about(self, call: Call) -> Block:
        label, name = self._catalogue.label_of(call.asked.name)
        return {"server_label": label, "name": name, "arguments": call.arguments}

    def _call_item(self, call: Call) -> Block:
        request_id = (
            ids.of_kind("mcpr", call.id) if call.handed_at is not None and self._is_approval(call) else None
        )
        item = {"type": "mcp_call", "id": ids.of_kind("mcp", call.id), **self._about(call)}
        item |= {"approval_request_id": request_id, "output": None, "error": None, "status": "in_progress"}
        if call.status == "executed":
            item |= {"status": "completed", "output": call.shown_result}
        elif call.result is not None:
            item |= {
                "status": "failed",
                "error": {"type": "mcp_tool_execution_error", "content": call.result},
            }
        return item
