"""Runs: model calls and tool calls in a loop, event-sourced so that any process can resume them.

Code outside this package goes through `service.py`, and reads what a run does from `stream.py`. To see how a
run works, start at `engine/loop.py` and `gate/gate.py`.
"""
