"""Loads the database and the cluster's objects that tests/releases/README.md describes."""

import gzip
import json
import sqlite3
from contextlib import closing

import psycopg

from tests.support.processes import ROOT


def write_release(path, server="http://127.0.0.1:1", script="", name="0013"):
    """Write the release's SQLite database, as polled from `server`, and run `script` on it."""
    dump = gzip.decompress((ROOT / f"tests/releases/{name}.sql.gz").read_bytes()).decode()
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(dump.replace("http://127.0.0.1:1", server))
        database.executescript(script)
    return path


def released_objects():
    return json.loads(gzip.decompress((ROOT / "tests/releases/0013.json.gz").read_bytes()))


def released_history():
    """Return the next objects of each cluster in `0013-history`, and the release's own reports."""
    return json.loads(gzip.decompress((ROOT / "tests/releases/0013-history.json.gz").read_bytes()))


def copy_to_postgresql(file, installation):
    """Give an installation's empty PostgreSQL database the release's tables, with these rows."""
    installation.run("migrate", "dashboard", "0001")
    url = installation.environment["DATABASE_URL"]
    with psycopg.connect(url) as database, closing(sqlite3.connect(file)) as released:
        database.execute("SET TIME ZONE 'UTC'")
        database.execute("DELETE FROM django_migrations WHERE name = '0001_first_release'")
        ours = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'dashboard%'"
        for (table,) in [("auth_user",), *released.execute(ours)]:
            rows = released.execute(f"SELECT * FROM {table}")
            names = [name for name, *_ in rows.description]
            columns = ", ".join(f'"{name}"' for name in names)
            with database.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            if "id" in names:
                sequence = f"pg_get_serial_sequence('{table}', 'id')"
                database.execute(f"SELECT setval({sequence}, MAX(id)) FROM {table}")
