"""Checks what the schema's types can't express. Start at `settings.py`.

A `resolve_*` function returns its section with the defaults filled in. A `check_*` function only raises.
"""
