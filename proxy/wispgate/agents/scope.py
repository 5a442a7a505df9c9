"""Names the scope that holds one user's memories and skills for one agent."""

from wispgate.core.caller import Caller
from wispgate.core.ids import digest


def scope_for(agent: str, caller: Caller) -> str:
    """Return a digest of the agent and the user, so that no text from an id reaches a key or a path."""
    assert caller.user_id is not None, "strangers may share a key without a user"
    return digest(agent, caller.owner)
