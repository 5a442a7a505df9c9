"""Defines every setting with its type and default. Start at `Settings` in `settings.py`.

A field's docstring is its row in the manual: `make docs` copies it there. `Default:` explains an empty
default, and `Once loaded:` is left out of the manual. A comment above a field starts a new table.
"""
