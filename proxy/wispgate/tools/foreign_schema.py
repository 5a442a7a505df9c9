"""Checks a value against a schema that a client or an MCP server declared.

A stranger wrote that schema, and even compiling it can be slow, so all of the work is done in a worker.
"""

import pickle
from typing import Any

from wispgate.core import workers
from wispgate.wire import json

MOST_BYTES = 128 * 1024


async def foreign_faults(author: str, schema: Any, arguments: dict[str, Any]) -> str | None:
    """Says what is wrong with the arguments, or why the schema can't be applied to them."""
    unusable = f"they can't be checked, since the schema that the {author} declared"
    if schema is None:
        return None
    if not isinstance(schema, dict):
        return f"{unusable} is not a JSON object"
    if len(json.encode(schema)) > MOST_BYTES:
        return f"{unusable} is larger than {MOST_BYTES} bytes"
    try:
        return await workers.run(_in_worker, unusable, schema, arguments)
    except workers.WorkLimitError as error:
        return f"{unusable} {error}"


def _in_worker(unusable: str, schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    from wispgate.tools.schema import faults_under  # jsonschema is slow to import

    try:
        return faults_under(pickle.dumps(schema), arguments)
    except RecursionError:
        return f"{unusable} refers to itself without end"
    except MemoryError:
        raise
    except Exception as error:
        return f"{unusable} can't be used: {str(error)[:300]}"
