"""Embeddings and decisions on disk. SQLite makes it safe for several processes and against a kill."""

import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fedfilter.storage import cache_folder

MAX_BYTES = 2 * 1024**3
CHUNK = 512  # entries that are read, or committed, at a time
STALE_SECONDS = 24 * 3600  # a read renews an entry at most this often, so that most reads write nothing
PATIENCE_SECONDS, REST_SECONDS = 2, 60  # a cache that stays locked so long is left alone so long
# The cache need not outlast a power cut, and `_sealed` notices what that would damage.
SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, value BLOB NOT NULL, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS by_use ON embeddings (used);
"""
SIZE = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
SELECT = "SELECT key, CAST(value AS BLOB), CAST(used AS REAL) FROM embeddings WHERE key IN"
EVICT = "DELETE FROM embeddings WHERE key IN (SELECT key FROM embeddings ORDER BY used LIMIT 100)"
log = logging.getLogger("fedfilter")
_locked_until: dict[Path, float] = {}


def fetch(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """The entries that the cache has, and that are as they were stored."""
    found: dict[bytes, bytes] = {}
    with _database() as database:
        for start in range(0, len(keys), CHUNK):
            part, now = keys[start : start + CHUNK], time.time()
            rows = database.execute(f"{SELECT} ({','.join('?' * len(part))})", part).fetchall()
            found |= {key: value[4:] for key, value, _ in rows if value and value == _sealed(key, value[4:])}
            if stale := [(now, key) for key, _, used in rows if (used or 0) < now - STALE_SECONDS]:
                database.executemany("UPDATE embeddings SET used = ? WHERE key = ?", stale)
    return found


def store(entries: Mapping[bytes, bytes]) -> None:
    """Add entries, and past `MAX_BYTES` drop those that were used longest ago."""
    if not entries:
        return
    with _database() as database:
        rows = [(key, _sealed(key, value), time.time()) for key, value in entries.items()]
        database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", rows)
        while database.execute(SIZE).fetchone()[0] > MAX_BYTES and database.execute(EVICT).rowcount:
            pass


@contextmanager
def storing() -> Iterator[Callable[[Mapping[bytes, bytes]], None]]:
    """Yield a `store` for a few entries at a time. It commits many at once, and the rest even after an error."""
    waiting: dict[bytes, bytes] = {}

    def add(entries: Mapping[bytes, bytes]) -> None:
        waiting.update(entries)
        if len(waiting) >= 2 * CHUNK:
            store(waiting)
            waiting.clear()

    try:
        yield add
    finally:
        store(waiting)


def _sealed(key: bytes, value: bytes) -> bytes:
    """SQLite notices damage to its own structure, but not to a value."""
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4) + value


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """One transaction. A cache that cannot be used only costs time, and a damaged one is started afresh."""
    path = cache_folder() / "embeddings.sqlite"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        connection = sqlite3.connect(
            ":memory:" if time.monotonic() < _locked_until.get(path, 0) else path, timeout=PATIENCE_SECONDS
        )
    except OSError, sqlite3.Error:
        connection = sqlite3.connect(":memory:")
    try:
        with closing(connection), connection:
            try:
                connection.executescript(SCHEMA)
            except sqlite3.Error:
                connection.execute("PRAGMA busy_timeout = 0")  # it has waited once
            yield connection
    except sqlite3.Error as error:
        log.debug("embedding cache not used: %s", error)
        code = getattr(error, "sqlite_errorcode", 0) % 256
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            _locked_until[path] = time.monotonic() + REST_SECONDS
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            with suppress(OSError):
                path.unlink()
