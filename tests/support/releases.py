"""Loads the database and the cluster's objects that tests/releases/README.md describes."""

import gzip
import json
import sqlite3
from contextlib import closing

from tests.support.processes import ROOT


def write_release(path, server="http://127.0.0.1:1", script=""):
    """Write the release's SQLite database, as polled from `server`, and run `script` on it."""
    dump = gzip.decompress((ROOT / "tests/releases/0013.sql.gz").read_bytes()).decode()
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(dump.replace("http://127.0.0.1:1", server))
        database.executescript(script)
    return path


def released_objects():
    return json.loads(gzip.decompress((ROOT / "tests/releases/0013.json.gz").read_bytes()))
