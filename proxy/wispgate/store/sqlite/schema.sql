-- Values come last in their rows, so that reading the other columns never pages through one.

-- The source of record versions, log ids and entry ids. It only goes up.
CREATE TABLE IF NOT EXISTS serial (last INTEGER NOT NULL);
INSERT INTO serial SELECT 0 WHERE NOT EXISTS (SELECT * FROM serial);

CREATE TABLE IF NOT EXISTS records (
    version INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    expires_at REAL,
    value BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS expiring_records ON records (expires_at) WHERE expires_at IS NOT NULL;

-- A record's index entries. They are deleted when it is replaced or deleted.
CREATE TABLE IF NOT EXISTS places (
    version INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
    index_name TEXT NOT NULL,
    rank TEXT NOT NULL,
    PRIMARY KEY (version, index_name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS places_by_rank ON places (index_name, rank);

-- An expired log gives up its name when a new log needs it, and is swept later.
CREATE TABLE IF NOT EXISTS logs (
    id INTEGER PRIMARY KEY,
    name TEXT UNIQUE,
    last_position INTEGER NOT NULL,
    expires_at REAL
);
CREATE INDEX IF NOT EXISTS expiring_logs ON logs (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY,
    log INTEGER NOT NULL,
    position INTEGER NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (log, position)
);

CREATE TABLE IF NOT EXISTS meters (
    name TEXT PRIMARY KEY,
    used INTEGER NOT NULL,
    reserved INTEGER NOT NULL,
    expires_at REAL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS expiring_meters ON meters (expires_at) WHERE expires_at IS NOT NULL;
