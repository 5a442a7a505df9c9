"""Finding and removing what has expired."""

import sqlite3

from wispgate.store.engine import within_budget

ANY = """
    SELECT 1 FROM records WHERE expires_at <= ? UNION ALL
    SELECT 1 FROM meters WHERE expires_at <= ? UNION ALL
    SELECT 1 FROM logs WHERE expires_at <= ? LIMIT 1
"""

_DUE = "WHERE expires_at <= :now ORDER BY expires_at LIMIT :limit"
_LOGS = f"(SELECT id FROM logs {_DUE})"
_WITH_VALUES = (
    (f"SELECT version, length(value) FROM records {_DUE}", "DELETE FROM records WHERE version = ?"),
    (
        f"SELECT id, length(value) FROM entries WHERE log IN {_LOGS} LIMIT :limit",
        "DELETE FROM entries WHERE id = ?",
    ),
)
_WITHOUT_VALUES = (
    f"DELETE FROM meters WHERE name IN (SELECT name FROM meters {_DUE})",
    f"DELETE FROM logs WHERE id IN {_LOGS} AND NOT EXISTS (SELECT * FROM entries WHERE log = logs.id)",
)


def remove(db: sqlite3.Connection, now: float, limit: int) -> None:
    """Remove up to `limit` of each kind, and fewer if they are large. A long log goes over several calls."""
    bounds = {"now": now, "limit": limit}
    for query, removal in _WITH_VALUES:
        due = within_budget(db.execute(query, bounds).fetchall(), lambda row: row[1])
        db.executemany(removal, [row[:1] for row in due])
    for statement in _WITHOUT_VALUES:
        db.execute(statement, bounds)
