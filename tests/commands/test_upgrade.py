"""Data that a release stored opens whole."""

import gzip
import json
import sqlite3
from contextlib import closing

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import START, as_list, minute
from tests.support.processes import ROOT, Installation


def test_a_database_from_before_volcano_opens_and_takes_volcano(tmp_path):
    (tmp_path / "home").mkdir()
    with closing(sqlite3.connect(tmp_path / "home" / "queuedeck.sqlite3")) as database:
        script = gzip.decompress((ROOT / "tests/releases/0001.sql.gz").read_bytes())
        database.executescript(script.decode())
    installed = Installation(tmp_path)

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        (research,) = site.rows("cluster-queues/?name=research")
        span = f"from={START:%FT%TZ}&to={minute(1):%FT%TZ}"
        history = site.request(f"{research['url']}history/?{span}").json()

        (cpu,) = research["quotas"]
        assert [cpu[name] for name in ("nominal", "allocated", "available")] == [2, 3, 2]
        assert [point["pending"] for point in history["results"]][:2] == [2, 1]
        assert [row["state"] for row in site.rows("workloads/?namespace=ours&ordering=name")] == [
            "admitted",
            "deleted",
        ]
        assert [row["why"] for row in site.rows("audit")] == ["upgrade"]

        (tmp_path / "dump.json").write_text(json.dumps(as_list(b.two_teams() + v.two_teams())))
        installed.run("load", "dump.json", "--cluster", "prod")
        assert len(site.rows("workloads")) == 9
