"""The Lua scripts.

They are sent whole, with EVAL. That costs microseconds a batch, and there is no NOSCRIPT to recover from.
"""

from importlib.resources import files


def _script(flags: str, *names: str) -> bytes:
    """Given this first line, a Redis that is out of memory refuses a script before it starts, or never."""
    parts = [files(__package__).joinpath(f"{name}.lua").read_bytes() for name in names]
    return b"\n".join([f"#!lua flags={flags}".encode(), *parts])


COMMIT = _script("", "places", "commit")
COMMIT_REMOVALS = _script("allow-oom", "places", "commit")
SWEEP = _script("allow-oom", "places", "sweep")
GET = _script("no-writes", "budget", "get")
SCAN = _script("no-writes", "budget", "scan")
READ = _script("no-writes", "budget", "read")
PROBE = _script("") + b"\nreturn 1"
"""Does nothing, but is refused whenever a commit would be."""
