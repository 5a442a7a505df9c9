"""One module or package for each `wispgate` command. `approvals.py` is a typical one.

`--help` imports them all, so each imports the gateway, httpx and asyncio only when it runs.
"""
