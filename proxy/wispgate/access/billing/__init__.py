"""Budgets, rate limits and prices. Start at `ledger.py`, which reserves for a model call and settles it.

`meters` lists the levels that have limits and counts against them, and `holds` settles each call once.
`prices` chooses a model's price table, from `rates` or `price_list`.
"""
