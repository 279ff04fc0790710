import re
import subprocess
from datetime import timedelta

import pytest
import yaml
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from dashboard.accounts import tokens
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.acting import act, in_hours, pass_hours
from tests.support.dumps import load, minute
from tests.support.fake_cluster import refuse
from tests.support.nodes import node, pod
from tests.support.processes import ROOT, program
from tests.support.stalls import KUEUE, running
from tests.support.two_teams import RESEARCH

TOKEN = "for-prometheus-alone"
ALERTS = ROOT / "deploy/alerts.yaml"


@pytest.fixture(autouse=True)
def _token(db, settings):
    settings.METRICS_TOKEN = TOKEN


def scrape(token=TOKEN):
    return Client().get("/metrics", headers={"Authorization": f"Bearer {token}"})


def series(name, *by, token=TOKEN, **labels):
    return {
        tuple(map(sample.labels.get, by)): sample.value
        for family in text_string_to_metric_families(scrape(token).text)
        for sample in family.samples
        if sample.name == f"queuedeck_{name}" and labels.items() <= sample.labels.items()
    }


def health():
    names = ("poll_stale", "poll_failing", "polls_total", "poll_errors_total", "overdue_actions")
    return [series(name)[()] for name in names]


def token_of(name):
    return tokens.create_token(
        "test", User.objects.get(username=name), "metrics", 1, is_read_only=True
    )


def test_they_need_their_token_or_a_viewers(admin, viewer, member, outsider, two_teams, settings):
    assert [scrape(token).status_code for token in ("", "wrong", "ü", TOKEN)] == [
        401,
        401,
        401,
        200,
    ]
    assert (admin.get("/metrics").status_code, scrape(token_of("the-member")).status_code) == (
        401,
        403,
    )
    assert series("poll_age_seconds", "cluster", token=token_of("the-viewer")).keys() == {("prod",)}
    assert "prod" not in scrape(token_of("the-outsider")).text
    assert Client().get("/api/v1/", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 401

    settings.METRICS_TOKEN = ""
    assert scrape("").status_code == 401


def test_available_and_lent_equal_the_sums_by_hand(two_teams):
    """Of 6 cpu, research holds 3 on a quota of 2, and the other 1 of its 4."""
    own = {"level": "cluster-queue", "resource": "cpu"}

    assert series("quota_available", "queue", **own) == {("research",): 2, ("secret-queue",): 2}
    assert series("quota_lent", "queue", **own) == {("research",): 0, ("secret-queue",): 1}


def test_waiting_work_by_cause_with_no_name_of_a_workload_or_a_missing_queue():
    load(*b.two_teams(), b.workload("huge", requests={"cpu": "7"}), at=minute(0))

    assert series("waiting_workloads", "queue", "cause", "blocked") == {
        ("research", "quota-exhausted", "false"): 2,
        ("research", "exceeds-maximum", "true"): 1,
        ("", "local-queue-missing", "true"): 1,
    }
    assert series("oldest_wait_seconds", "queue") == {("research",): 3600, ("",): 3600}
    assert not re.search("huge|job-|secret-nowhere|secret-space", scrape().text)


@pytest.mark.also_on_postgresql
def test_findings_are_counted_by_severity():
    load(b.flavor(), b.cluster_queue("cq", b.quota(1)), b.local_queue("ours", "main", "missing"))

    assert series("findings", "severity", severity="error") == {("error",): 1}


def test_our_own_health_shows_a_failing_poll_and_what_is_overdue(fake, admin, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    assert health() == [0, 0, 1, 0, 0]
    assert series("poll_duration_seconds")[()] > 0

    act(admin, RESEARCH, "pause", until=in_hours(1))  # It polls too.
    fake.faults[""] = refuse(500)
    fake.poll()
    pass_hours(2)
    Cluster.objects.update(polled_at=timezone.now() - timedelta(hours=2))

    assert health() == [1, 1, 3, 1, 1]
    assert series("poll_age_seconds")[()] == pytest.approx(7200, abs=600)


@pytest.mark.also_on_postgresql
def test_what_was_never_read_has_no_series(fake):
    fake.faults["/cohorts"] = fake.faults["/workloads"] = refuse(403)
    fake.poll()

    assert series("quota_available") == series("waiting_workloads") == {}


def test_capacity_and_nodes_are_exported_where_they_are_known():
    queue = b.cluster_queue("cq", b.quota(32, b.GPU))
    load(b.flavor(), queue, node("up"), node("down", cordoned=True), pod("stray", "up", 3))
    load(b.flavor(), queue, cluster="bare")

    def gpus(figure):
        return series(f"capacity_{figure}", "cluster", flavor="default", resource=b.GPU)

    assert gpus("quota") == {("prod",): 32, ("bare",): 32}
    figures = "installed", "usable", "requested", "outside_queues", "free", "largest_free"
    assert list(map(gpus, figures)) == [{("prod",): amount} for amount in (16, 8, 3, 3, 5, 5)]
    states = {("prod", "ready"): 1, ("prod", "cordoned"): 1, ("prod", "not-ready"): 0}
    assert series("nodes", "cluster", "state") == states


def promtool(*arguments, **options):
    command = [program("promtool"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.services
def test_prometheus_takes_them_whatever_a_cluster_is_called(fake):
    fake.poll()
    load(*b.two_teams(), cluster='a "b" \\ c')

    promtool("check", "metrics", input=scrape().text)
    assert series("poll_age_seconds", "cluster").keys() == {("prod",), ('a "b" \\ c',)}


@pytest.mark.services
def test_each_alert_fires_on_what_is_exported(fake, admin, settings, tmp_path):
    def firing():
        lines = [line for line in scrape().text.splitlines() if not line.startswith("#")]
        pairs = (line.rpartition(" ") for line in lines)
        return [{"series": name, "values": f"{float(value):f}+0x70"} for name, _, value in pairs]

    def expect(inputs, *names):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]
        check = {
            "expr": 'max by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "65m",
            "exp_samples": samples,
        }
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    settings.ALLOW_ACTIONS = True
    fake.put(b.local_queue("ours", "orphan", "missing"), running(KUEUE, 0, 0))
    fake.put(node("up"), node("down", ready=False))
    fake.settle()
    act(admin, RESEARCH, "pause", until=in_hours(1))
    pass_hours(2)
    Cluster.objects.update(polled_at=timezone.now() - timedelta(hours=2), error="down")
    unwell = firing()
    own = b.local_queue("ours", "main", "cq"), b.workload("off", active=False)
    load(b.flavor(), b.cluster_queue("cq", b.quota(1)), *own, cluster="well")
    Cluster.objects.filter(name="well").update(context="well", polled_at=timezone.now())
    well = [alert for alert in firing() if '"well"' in alert["series"]]
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    missing, *others = [rule["alert"] for group in groups for rule in group["rules"]]
    tests = [expect(well), expect([], missing), expect(unwell, *others)]
    (tmp_path / "t.yaml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": tests}))

    promtool("test", "rules", tmp_path / "t.yaml")
