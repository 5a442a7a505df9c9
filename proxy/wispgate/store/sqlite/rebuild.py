"""Rebuilds a table in new pages, in short transactions between which other writers go on. All of it blocks.

`secure_delete` zeroes a deleted row, but not the copies that SQLite left in other pages when it moved the
row about. VACUUM removes those, and holds the write lock while it copies the whole file. So instead:

1. Create the table `fresh`, and triggers that repeat every change in it.
2. Copy the rows, a few at a time.
3. Swap the names, which makes the old table `stale`.
4. Empty `stale`, a few rows at a time, which zeroes its pages, and drop it.

After a crash at any step, the real table is whole, and `discard_step` removes the other.
"""

import secrets
import sqlite3

from wispgate.store.engine import within_budget

TABLES = ("records", "places", "logs", "entries", "meters")
LEFTOVERS = "SELECT name FROM sqlite_master WHERE name IN ('fresh', 'stale')"
ROWS_PER_STEP = 500

Key = tuple[object, ...]

_DROP_TRIGGERS = [f"DROP TRIGGER IF EXISTS fresh_{event}" for event in ("insert", "update", "delete")]


def start(db: sqlite3.Connection, table: str) -> None:
    query = "SELECT type, name, sql FROM sqlite_master WHERE tbl_name = ? AND sql NOTNULL ORDER BY type DESC"
    indexes = {}
    for kind, name, sql in db.execute(query, (table,)).fetchall():
        definition = sql[sql.index("(") :]
        if kind == "table":
            db.execute(f"CREATE TABLE fresh {definition}")
        elif kind == "index":
            # By definition, since an earlier release adds the index again under its first name.
            indexes[definition] = name.partition("__")[0]
    for definition, name in indexes.items():
        # An index can't be renamed, so each rebuild gives it a new name.
        db.execute(f"CREATE INDEX {name}__{secrets.token_hex(4)} ON fresh {definition}")
    copy = f"REPLACE INTO fresh VALUES ({', '.join(f'new.{name}' for name in _columns(db, table))})"
    same_row = " AND ".join(f"{name} = old.{name}" for name in _key_columns(db, table))
    for event, action in {
        "insert": copy,
        "update": copy,
        "delete": f"DELETE FROM fresh WHERE {same_row}",
    }.items():
        db.execute(f"CREATE TRIGGER fresh_{event} AFTER {event} ON {table} BEGIN {action}; END")


def copy_step(db: sqlite3.Connection, table: str, after: Key | None) -> Key | None:
    """Copy the next rows. Gives the last one's primary key, or None if there were no more."""
    if not (step := _next_rows(db, table, after)):
        return None
    condition, parameters, last = step
    db.execute(f"INSERT OR IGNORE INTO fresh SELECT * FROM {table} WHERE {condition}", parameters)
    return last


def swap(db: sqlite3.Connection, table: str) -> None:
    """Call outside a transaction. These settings keep `places` from following `records` to its new name."""
    db.executescript("PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON;")
    try:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in _DROP_TRIGGERS:
                db.execute(statement)
            db.execute(f"ALTER TABLE {table} RENAME TO stale")
            db.execute(f"ALTER TABLE fresh RENAME TO {table}")
    finally:
        db.executescript("PRAGMA foreign_keys = ON; PRAGMA legacy_alter_table = OFF;")


def discard_step(db: sqlite3.Connection) -> bool:
    """Remove a part of `fresh` or `stale`. False if neither exists."""
    if not (found := db.execute(LEFTOVERS).fetchall()):
        return False
    [table] = found[0]
    for statement in _DROP_TRIGGERS:
        db.execute(statement)
    if step := _next_rows(db, table, None):
        condition, parameters, _ = step
        db.execute(f"DELETE FROM {table} WHERE {condition}", parameters)
    else:
        db.execute(f"DROP TABLE {table}")
    return True


def _next_rows(db: sqlite3.Connection, table: str, after: Key | None) -> tuple[str, Key, Key] | None:
    """The condition that selects one step's rows, its parameters, and the last row's primary key."""
    names = _key_columns(db, table)
    key = ", ".join(names)
    marks = ", ".join("?" * len(names))
    later = f"({key}) > ({marks})" if after else "TRUE"
    size = "length(value)" if "value" in _columns(db, table) else "0"
    query = f"SELECT {size}, {key} FROM {table} WHERE {later} ORDER BY {key} LIMIT {ROWS_PER_STEP}"
    if not (rows := within_budget(db.execute(query, after or ()).fetchall(), lambda row: row[0])):
        return None
    last = rows[-1][1:]
    return f"{later} AND ({key}) <= ({marks})", (*(after or ()), *last), last


def _columns(db: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?) ORDER BY cid", (table,))]


def _key_columns(db: sqlite3.Connection, table: str) -> list[str]:
    query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    return [name for (name,) in db.execute(query, (table,))]
