"""Gets Queuedeck's side of a comparison, through its API alone."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from tests.support.processes import until


class QueuedeckClient:
    def __init__(self, site):
        self.site = site

    @classmethod
    @contextmanager
    def serving(cls, installation, *flags):
        token = installation.run("token", "live", "--role", "admin").stdout.strip()
        with installation.serving(*flags) as site:
            site.token = token
            yield cls(site)

    def catch_up(self):
        """Wait for two new polls of each cluster: some causes need two that agree."""
        for _ in range(3):
            last = self._polled_at()
            until(lambda last=last: self._polled_at().isdisjoint(last))

    def _polled_at(self):
        clusters = self.site.rows("clusters")
        assert not any(cluster["error"] for cluster in clusters), clusters
        return {(cluster["name"], cluster["polled_at"]) for cluster in clusters}

    def get(self, url):
        answer = self.site.request(url)
        assert answer.status == 200, answer.data
        return answer.json()

    def rows(self, of, **filters):
        return self.site.rows(f"{of}/?{urlencode(filters, doseq=True)}")

    def row(self, of, **filters):
        (row,) = self.rows(of, **filters)
        return row

    def jobs(self, namespace):
        """Return the workloads that still exist, by their job's name."""
        rows = self.rows("workloads", namespace=namespace)
        return {row["job"]["name"]: row for row in rows if not row["deleted_at"]}

    def fit(self, **question):
        answer = self.site.request("/api/v1/fit/", **question)
        assert answer.status == 200, answer.data
        return answer.json()

    def ask(self, row, action, **fields):
        """Request an action, and return the raw answer, even if that is a refusal."""
        return self.site.request(f"{row['url']}actions/", action=action, reason="live", **fields)

    def preview(self, row, action, **fields):
        answer = self.ask(row, action, dry_run=True, **fields)
        assert answer.status == 200, answer.data
        return answer.json()

    def act(self, row, action, **fields):
        """Return the dry run's `preview`, and the real call's `audit` entry."""
        planned = self.preview(row, action, **fields)
        guard = {"expected": planned["expected"]} if planned["expected"] else {}
        answer = self.ask(row, action, **guard, **fields)
        assert answer.status in (200, 202), answer.data
        return planned["preview"], answer.json()["audit"]

    def outcome(self, entry):
        """Wait for an audit entry's last step, and return its outcome. It is unknown until then."""
        unfinished = ("scheduled", "running", "pending", "unknown")
        until(lambda: self.get(entry["url"])["outcome"] not in unfinished)
        return self.get(entry["url"])["outcome"]


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
