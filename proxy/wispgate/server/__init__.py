"""The process behind `wispgate serve`. Start at `launch.py`, which runs one `gateway` or a `supervisor`.

Only this package may change the whole process: its loggers, signals, imports and garbage collector. A mounted
gateway uses none of it.
"""
