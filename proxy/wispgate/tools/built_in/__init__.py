"""The tools that come with the gateway.

Start at `registry.py`, which loads each tool's module on first use. Every such module has a `build_tools`
function, whose types are in `base.py`.
"""
