"""Holds what the fault tests share: changes to a cluster, and what must hold after any fault."""

import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby, pairwise
from urllib.parse import urlsplit

import urllib3

from benchmarks.scale.browser import Browser
from tests.support import builders as b
from tests.support.processes import until

METRICS_TOKEN = "the-token-for-prometheus"
SETTINGS = {
    "QUEUEDECK_ALLOW_ACTIONS": "true",
    "QUEUEDECK_LOG_FORMAT": "json",
    "QUEUEDECK_METRICS_TOKEN": METRICS_TOKEN,
    "QUEUEDECK_POLL_SECONDS": 2,
    "QUEUEDECK_STALE_SECONDS": 6,
}
_STAGES = ("pending", "admitted", "finished", "gone")
_seldom_until = partial(until, pause=1)  # These checks fetch whole pages and lists.


def from_now(seconds):
    return f"{datetime.now(UTC) + timedelta(seconds=seconds):%FT%TZ}"


def messages(log, *secrets):
    """Return the messages. Fail unless each whole line is JSON, with no traceback or secret."""
    text = log.read_text().rpartition("\n")[0]
    for line in text.splitlines():
        assert line.startswith('{"time"'), line
        assert not any(forbidden in line for forbidden in (METRICS_TOKEN, "Traceback", *secrets)), (
            line
        )
    return [json.loads(line)["message"] for line in text.splitlines()]


class Team:
    """A team has a queue on a real API server. A round raises its quota and advances each job."""

    def __init__(self, plane, name):
        self.plane, self.name, self.rounds, self.jobs = plane, name, 0, []
        self.queue = b.cluster_queue(name, b.quota(10))
        plane.create_namespaces(name)
        plane.create(self.queue, b.local_queue(name, "main", name))
        self.actions = []  # What the audit trail must hold, each as (what, outcome).

    def play_round(self):
        self.rounds += 1
        now, name = from_now(0), f"round-{self.rounds}"
        spec = b.cluster_queue(self.name, b.quota(10 + self.rounds))["spec"]
        self._patch(self.queue, spec={"resourceGroups": spec["resourceGroups"]})
        for job, stage in zip(reversed(self.jobs), _STAGES[1:], strict=False):
            if stage == "admitted":
                conditions = [b.condition(kind, at=now) for kind in ("QuotaReserved", "Admitted")]
                job["status"] = b.workload("", admitted_in=self.name, conditions=conditions)[
                    "status"
                ]
                self._patch(job, status=job["status"])
            elif stage == "finished":
                ended = b.condition("Finished", reason="Succeeded", at=now)
                self._patch(job, status={"conditions": [*job["status"]["conditions"], ended]})
            else:
                self.plane.call("DELETE", self.plane.path(job))
        self.jobs.append(b.workload(name, self.name))
        self.plane.create(self.jobs[-1])

    def expect(self, what, outcome="succeeded"):
        self.actions.append((what, outcome))

    @property
    def spec(self):
        return self.plane.call("GET", self.plane.path(self.queue))["spec"]

    @property
    def patches_received(self):
        return self.plane.patches_by("queuedeck").count(self.plane.path(self.queue))

    def _patch(self, of, **fields):
        self.plane.call("PATCH", self.plane.path(of), fields)


class Observer:
    """Looks at a running Queuedeck as its users do, and at its history's rows."""

    def __init__(self, installation, site, team, query):
        self.site, self.team, self.query = site, team, query
        site.token = installation.run("token", "ci", "--role", "admin").stdout.strip()
        link = re.search(r"/sign-in/\S+", installation.run("link", "ci").stdout)[0]
        self.session = Browser(urlsplit(site.url).port, link).cookies["queuedeck"].value
        self.queue_url = f"/api/v1/cluster-queues/real/kueue/{team.name}/"

    @property
    def secrets(self):
        return self.site.token, self.session

    def get(self, path, **headers):
        return urllib3.request(
            "GET", self.site.url + path, headers=headers, retries=False, timeout=90
        )

    def page(self, path="/"):
        return self.get(path, Cookie=f"queuedeck={self.session}")

    def act(self, action, **fields):
        return self.site.request(f"{self.queue_url}actions/", action=action, reason="x", **fields)

    def staleness(self):
        """Return whether the page, the API and the metrics each say that the data is stale."""
        page, metrics = self.page(), self.get("/metrics", Authorization=f"Bearer {METRICS_TOKEN}")
        assert (page.status, metrics.status) == (200, 200)
        return {
            b"showing the last good data" in page.data,
            self.site.rows("clusters")[0]["stale"],
            b'queuedeck_poll_stale{cluster="real"} 1.0' in metrics.data,
        }

    def sees_stale_data(self):
        _seldom_until(lambda: self.staleness() == {True})
        assert self.team.name in self.page().data.decode()

    def stored(self):
        queues = {
            row["name"]: (row["stop_policy"], {quota["nominal"] for quota in row["quotas"]})
            for row in self.site.rows("cluster-queues")
        }
        return queues, {row["uid"]: row["state"] for row in self._workloads()}

    def listed(self):
        """Return what `stored` does, but from the API server's own lists."""

        def items(plural):
            return self.team.plane.call("GET", f"/apis/{b.API}/{plural}")["items"]

        def nominals(spec):
            flavors = (flavor for group in spec["resourceGroups"] for flavor in group["flavors"])
            return {quota["nominalQuota"] for flavor in flavors for quota in flavor["resources"]}

        def state(workload):
            kinds = {condition["type"].lower() for condition in workload["status"]["conditions"]}
            return next((stage for stage in ("finished", "admitted") if stage in kinds), "pending")

        queues = {
            queue["metadata"]["name"]: (queue["spec"]["stopPolicy"], nominals(queue["spec"]))
            for queue in items("clusterqueues")
        }
        return queues, {
            workload["metadata"]["uid"]: state(workload) for workload in items("workloads")
        }

    def audit(self):
        rows = sorted(self.site.rows("audit"), key=lambda row: row["when"])
        return [(row["what"], row["outcome"]) for row in rows]

    def sees_all_made_good(self):
        _seldom_until(lambda: self.site.request("/api/v1/clusters/").status == 200)
        _seldom_until(lambda: self.audit() == self.team.actions)
        _seldom_until(lambda: self.stored() == self.listed())
        _seldom_until(lambda: self.staleness() == {False})
        done = [what for what, outcome in self.team.actions if outcome == "succeeded"]
        assert self.team.patches_received == len(done)
        self._check_queue_history()
        self._check_job_history()

    def gaps(self):
        return self.site.request(f"{self.queue_url}history/").json()["gaps"]

    def _workloads(self):
        return [row for row in self.site.rows("workloads") if not row["deleted_at"]]

    def _check_queue_history(self):
        quotas = list(range(10, 11 + self.team.rounds))
        changes = self.site.request(f"{self.queue_url}changes/?page_size=1000").json()["results"]
        assert [
            (int(change["before"]), int(change["after"]))
            for change in reversed(changes)
            if change["topic"] == "quota"
        ] == list(pairwise(quotas))
        snapshots = self.site.request(f"{self.queue_url}history/?page_size=1000").json()["results"]
        nominals = (snapshot["quotas"][0]["nominal"] for snapshot in snapshots)
        assert [nominal for nominal, _ in groupby(nominals)] == quotas
        stats = self.query(
            "SELECT stats FROM dashboard_queuesnapshot WHERE queue_id = "
            f"(SELECT id FROM dashboard_queue WHERE name = '{self.team.name}') ORDER BY at"
        )
        assert all(one != other for one, other in pairwise(stats))

    def _check_job_history(self):
        """Each stage that a job has left is one revision. It has one run."""
        name, rounds = self.team.name, self.team.rounds
        revisions = self.query(
            f"SELECT job_name, state FROM dashboard_workloadrevision WHERE namespace = '{name}'"
        )
        assert Counter(revisions) == {
            (f"round-{number}", stage): 1
            for number in range(1, rounds + 1)
            for stage in _STAGES[: min(3, rounds - number)]
        }
        dimensions = f"SELECT id FROM dashboard_usagedimension WHERE scope LIKE '%{name}%'"
        own = f"SELECT id FROM dashboard_run WHERE dimension_id IN ({dimensions})"
        assert len(self.query(own)) == rounds
        assert len(self.query(f"{own} AND admitted_at IS NOT NULL")) == max(0, rounds - 1)
        assert len(self.query(f"{own} AND outcome != ''")) == max(0, rounds - 2)
