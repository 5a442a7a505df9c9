"""A shop's support desk, with enough going on to fill each page of the console."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

from tests.support.clients import in_background
from tests.support.fixtures import standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import McpServer, tool

# Markup, an override of direction, a carriage return, an escape and a zero-width space.
ODD = '<img src=x onerror="alert(1)">\u202egnp.exe\r\x1b[2J\u200b'
SHOWN = r"\u202egnp.exe\r\u001b[2J\u200b"

REASON = "Refunds over $100 need a second pair of eyes."
CRM = [
    tool("find_customer", "Finds a customer by name or mail address.", readOnlyHint=True),
    tool("add_note", "Adds a note to a customer's file.", destructiveHint=False),
    tool("merge_customers", "Merges two customers into one."),
]


def _step(say="", **calls):
    return {"say": say, "calls": [{"name": name, "arguments": each} for name, each in calls.items()]}


def _tool(tier, handler, description, **more):
    return {"tier": tier, "python": f"shop_tools:{handler}", "description": description, **more}


_SCRIPT = {
    r"order (?P<order>\d+) never came": [
        _step("I'll look at the order first.", find_order={"order": "{order}"}),
        _step(spawn_subagent={"task": "Find out where parcel {order} is, and whether it can still arrive."}),
        _step("The parcel is lost, so I'll refund it.", refund={"order": "{order}", "amount": 249}),
        _step("Your parcel was lost in transit. I've asked for $249 to go back to your card."),
    ],
    r"where parcel (?P<order>\d+) is": [
        _step(track_parcel={"order": "{order}"}, find_order={"order": "{order}"}),
        _step("The carrier lost it at the Rotterdam hub. It won't arrive."),
    ],
    r"where is order (?P<order>\d+)": [
        _step(track_parcel={"order": "{order}"}),
        _step("It was last seen at the Rotterdam hub."),
    ],
    "send my invoice": [
        _step(send_mail={"to": "accounts@example.com", "attach": ["invoice-1042.pdf"]}),
        _step("That is dealt with."),
    ],
}  # fmt: skip


@contextmanager
def open_shop(directory, *peers):
    """Gives its gateway and its MCP server."""
    with McpServer() as crm:
        crm.definitions = list(CRM)
        with Gateway(directory, with_shop(standard_config(directory, *peers), directory, crm)) as gateway:
            yield gateway, crm


def with_shop(config, directory, crm):
    shutil.copy(Path(__file__).with_name("shop_tools.py"), directory)
    rules = [
        {"tool": "refund", "when": "args.amount > 100", "then": "approve", "reason": REASON},
        {"tool": "send_mail", "then": "approve", "reason": "Mail leaves the company."},
    ]
    (directory / "policies" / "support.yaml").write_text(json.dumps({"rules": rules}))
    script = [{"when": when, "steps": steps} for when, steps in _SCRIPT.items()]
    config["models"]["support"] = {"provider": "mock", "script": script, "price": {"input": 3, "output": 15}}
    config["tools"] |= {
        "find_order": _tool("read", "find_order", "Gives an order's items and payment.", labels=["private"]),
        "track_parcel": _tool("read", "track_parcel", "Asks the carrier where a parcel is."),
        "send_mail": _tool("write", "done", "Sends a mail from the shop.", labels=["outbound"]),
        "refund": _tool("destructive", "done", "Pays an order's money back."),
    }
    return config | {"mcp_servers": {"crm": {"url": crm.url, "tiers": {"find_*": "read", "add_*": "write"}}}}


def ask(gateway, user, text, until, **terms):
    """Gives the run, once it has that status."""
    key = gateway.key(user_id=user, tools=["*", "spawn_subagent"], policy="support", **terms)
    return gateway.run_once(in_background(gateway, key, text, model="support"), until)
