"""Makes and parses the ids in our responses. Each holds its run's, so a returned item leads to the run."""

import re

from wispgate.core.messages import Block

_ID_PATTERN = r"([a-z]+)_([0-9a-f]{24})_([0-9]{1,9})(?:_[0-9]{1,9})?"
_ID = re.compile(_ID_PATTERN)

GATEWAY_ID = re.compile(f'"{_ID_PATTERN}"'.encode())


def make_stem(run_id: str, start: int) -> str:
    """Return what a response's ids share. `start` is the number of the event with which it begins."""
    return f"{run_id.removeprefix('run_')}_{start}"


def run_id_for(item_id: object) -> str | None:
    """Return the run that made this id, or None if the id is not ours."""
    match = _ID.fullmatch(item_id) if isinstance(item_id, str) else None
    return match and f"run_{match[2]}"


def parse_response_id(response_id: str) -> tuple[str, int] | None:
    """Return the run and the event with which a response begins, or None if the id is not ours."""
    match = _ID.fullmatch(response_id)
    parts = match and (f"run_{match[2]}", int(match[3]))
    return parts if parts and response_id == f"resp_{make_stem(*parts)}" else None


def with_prefix(prefix: str, call_id: str) -> str:
    """Swap an id's prefix, in which alone a call, its `mcp_call` and its approval request differ."""
    return f"{prefix}_{call_id.partition('_')[2]}"


def without_id(item: Block) -> Block:
    return {name: value for name, value in item.items() if name != "id"}
