"""A coding agent's history. Its quotes, escapes and brackets cost a JSON reader more than plain text does."""

import json
from typing import Any

_PROSE = (
    'The "total" on the invoice doesn\'t match the sum of its lines when a discount applies. It began with '
    "Tuesday's release, and only customers in Zürich have reported it — so I suspect rounding, or the "
    "order in which tax and discount are taken. Please look before changing anything, and tell me why.\n\n"
)
_CODE = '''def total(order: dict[str, Any], rates: dict[str, Decimal]) -> Decimal:
    """The amount due, with tax."""
    lines = [line["price"] * line["quantity"] for line in order["lines"]]
    if not re.fullmatch(r"[A-Z]{2}-\\d+", order["id"]):
        raise ValueError(f"bad order id: {order['id']!r}")
    return round(sum(lines) * (1 + rates[order["country"]]), 2)

'''
_ORDERS = [
    {"id": f"CH-{number}", "country": "CH", "lines": [{"sku": "A-17", "price": 19.95, "quantity": 3}]}
    for number in range(8)
]


def _tool(name: str, description: str, *arguments: str) -> dict[str, Any]:
    properties = {each: {"type": "string", "description": f"The {each} to use."} for each in arguments}
    parameters = {"type": "object", "properties": properties, "required": arguments}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    _tool("read_file", "Read a file of the project.", "path"),
    _tool("edit_file", "Replace one passage of a file.", "path", "passage", "replacement"),
    _tool("run_tests", "Run the tests that match a pattern.", "pattern"),
    _tool("find_orders", "Search the orders, newest first.", "query"),
]


def conversation(size: int, last_words: str) -> list[dict[str, Any]]:
    """Messages that take about `size` bytes as JSON."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": "You maintain a billing service."}]
    while len(json.dumps(messages)) < size:
        messages += [
            {"role": "user", "content": _PROSE},
            *_tool_round(f"call_{len(messages)}_a", "read_file", {"path": "billing/total.py"}, _CODE * 4),
            *_tool_round(f"call_{len(messages)}_b", "find_orders", {"query": "CH"}, json.dumps(_ORDERS)),
            {"role": "assistant", "content": f"{_PROSE * 3}```python\n{_CODE}```"},
        ]
    return [*messages, {"role": "user", "content": last_words}]


def _tool_round(call_id: str, name: str, arguments: dict[str, str], result: str) -> list[dict[str, Any]]:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]
