"""Validates a value against an untrusted schema, which a client or an MCP server declared.

Even compiling such a schema can be slow, so all of the work is done in a worker process.
"""

import pickle
from typing import Any

from wispgate.core import workers
from wispgate.wire import json

MAX_SCHEMA_BYTES = 128 * 1024


async def validate_untrusted(author: str, schema: Any, arguments: dict[str, Any]) -> str | None:
    """Return what is wrong with the arguments, or why the schema can't be applied to them."""
    unusable = f"they can't be checked, since the schema that the {author} declared"
    if schema is None:
        return None
    if not isinstance(schema, dict):
        return f"{unusable} is not a JSON object"
    if len(json.encode(schema)) > MAX_SCHEMA_BYTES:
        return f"{unusable} is larger than {MAX_SCHEMA_BYTES} bytes"
    try:
        return await workers.run(_validate_in_worker, unusable, schema, arguments)
    except workers.WorkLimitError as error:
        return f"{unusable} {error}"


def _validate_in_worker(unusable: str, schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    from wispgate.tools.json_schema.schema import validate_pickled  # jsonschema is slow to import

    try:
        return validate_pickled(pickle.dumps(schema), arguments)
    except RecursionError:
        return f"{unusable} refers to itself without end"
    except MemoryError:
        raise
    except Exception as error:
        return f"{unusable} can't be used: {str(error)[:300]}"
