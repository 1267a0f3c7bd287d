"""Embeddings and decisions on disk. SQLite makes it safe for several processes and against a kill."""

import logging
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from fedfilter.storage import cache_folder

MAX_BYTES = 2 * 1024**3
STALE_SECONDS = 24 * 3600  # a read renews an entry at most this often, so that most reads write nothing
SCHEMA = """
CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, value BLOB NOT NULL, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS by_use ON embeddings (used);
"""
SIZE = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
EVICT = "DELETE FROM embeddings WHERE key IN (SELECT key FROM embeddings ORDER BY used LIMIT 100)"
log = logging.getLogger("fedfilter")


def fetch(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """The entries that the cache has."""
    found = {}
    with _database() as database:
        query = f"SELECT key, value, used FROM embeddings WHERE key IN ({','.join('?' * len(keys))})"
        rows, now = database.execute(query, keys).fetchall(), time.time()
        found = {key: value for key, value, _ in rows}
        if stale := [(now, key) for key, _, used in rows if used < now - STALE_SECONDS]:
            database.executemany("UPDATE embeddings SET used = ? WHERE key = ?", stale)
    return found


def store(entries: Mapping[bytes, bytes]) -> None:
    """Add entries, and past `MAX_BYTES` drop those that were used longest ago."""
    with _database() as database:
        rows = [(key, value, time.time()) for key, value in entries.items()]
        database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", rows)
        while database.execute(SIZE).fetchone()[0] > MAX_BYTES and database.execute(EVICT).rowcount:
            pass


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """One transaction. A cache that cannot be used only costs time, and a damaged one is started afresh."""
    path = cache_folder() / "embeddings.sqlite"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        connection = sqlite3.connect(path, timeout=30)
    except (OSError, sqlite3.Error):
        connection = sqlite3.connect(":memory:")
    try:
        with closing(connection), connection:
            with suppress(sqlite3.Error):
                connection.executescript(SCHEMA)
            yield connection
    except sqlite3.Error as error:
        log.debug("embedding cache not used: %s", error)
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            with suppress(OSError):
                path.unlink()
