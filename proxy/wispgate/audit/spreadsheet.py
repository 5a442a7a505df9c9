"""Records as CSV, for reading. Only the JSON Lines export can be verified."""

import csv
import io
import re
from collections.abc import AsyncIterator
from typing import Any

from wispgate.core.printable import printable
from wispgate.wire import json

COLUMNS = (
    "id", "timestamp", "type", "key_id", "user", "run_id", "call_id", "function", "tier", "args", "result",
    "error", "reason", "decided_by", "decided_by_user", "model", "cost",
)  # fmt: skip

# Where the list separator is a semicolon, a spreadsheet begins a new cell after one, even between our quotes.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')
_PIECE = 64_000


async def as_csv(records: AsyncIterator[dict[str, Any]]) -> AsyncIterator[bytes]:
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel guesses another encoding.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([*COLUMNS, "other"])
    async for record in records:
        cells = [record.pop(name, None) for name in COLUMNS]
        writer.writerow(map(_cell, [*cells, record or None]))
        if text.tell() > _PIECE:
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return _FORMULA.sub(r"\1'", printable(value if isinstance(value, str) else json.encode(value).decode()))
