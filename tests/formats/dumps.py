"""A store as JSON that any version of SQLite or Redis can load. Nothing in it ages while it is on file."""

import sqlite3
import time
from contextlib import closing

import redis

_EXPIRING = b"wispgate:expiring"


def dump(place):
    """`place` is a Redis URL, or the path of an SQLite file."""
    return _dump_redis(place) if isinstance(place, str) else _dump_sqlite(place)


def load(place, dumped):
    return _load_redis(place, dumped) if isinstance(place, str) else _load_sqlite(place, dumped)


def _text(value):
    return value.decode("latin-1")


def _bytes(text):
    return text.encode("latin-1")


def _dump_sqlite(path):
    with closing(sqlite3.connect(path)) as db:
        [[version]] = db.execute("PRAGMA user_version")
        schema = db.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
        rows = [
            [name, *({"blob": _text(cell)} if isinstance(cell, bytes) else cell for cell in row)]
            for kind, name, _ in schema
            if kind == "table"
            for row in db.execute(f"SELECT * FROM {name}")
        ]
    statements = [*(sql for _, _, sql in schema), f"PRAGMA user_version = {version}"]
    return {"at": time.time(), "schema": statements, "rows": rows}


def _load_sqlite(path, dumped):
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db, db:
        for statement in dumped["schema"]:
            db.execute(statement)
        for table, *row in dumped["rows"]:
            cells = [_bytes(cell["blob"]) if isinstance(cell, dict) else cell for cell in row]
            db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(cells))})", cells)
        for table in ("records", "logs", "meters"):
            db.execute(f"UPDATE {table} SET expires_at = expires_at + ?", [time.time() - dumped["at"]])


def _dump_redis(url):
    with redis.Redis.from_url(url) as client:
        readers = {
            "string": lambda name: _text(client.get(name)),
            "hash": lambda name: {_text(key): _text(value) for key, value in client.hgetall(name).items()},
            "zset": lambda name: {_text(key): n for key, n in client.zrange(name, 0, -1, withscores=True)},
        }
        kinds = {name: _text(client.type(name)) for name in sorted(client.keys())}
        rows = [[_text(name), kind, client.pttl(name), readers[kind](name)] for name, kind in kinds.items()]
    return {"at": time.time(), "rows": rows}


def _load_redis(url, dumped):
    since = round((time.time() - dumped["at"]) * 1000)
    with redis.Redis.from_url(url) as client:
        for text, kind, life, value in dumped["rows"]:
            name = _bytes(text)
            if kind == "string":
                client.set(name, _bytes(value))
            elif kind == "hash":
                client.hset(name, mapping={_bytes(key): _bytes(each) for key, each in value.items()})
            else:
                later = since if name == _EXPIRING else 0
                client.zadd(name, {_bytes(key): score + later for key, score in value.items()})
            if life > 0:
                client.pexpire(name, life)
