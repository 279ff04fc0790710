"""Tests who sees a finding, and where."""

import re

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.crawl import crawl
from tests.support.dumps import load, rows, workload
from tests.support.findings import BROKEN, FLAVOR, MAIN, changed, cq
from tests.support.pages import text


def test_a_member_sees_their_own_findings_without_other_teams_names(admin, member):
    load(
        b.flavor("secret-default"),
        b.flavor("secret-unused"),
        cq("research", b.quota(1, flavor="secretdefault"), namespaceSelector=None),
        cq("secret-queue", b.quota("1Gi", b.GPU, "secret-default")),
        b.local_queue("ours", "main", "research"),
        b.local_queue("ours", "lost", "secretqueue"),
        b.local_queue("secret-space", "secret-guest", "research"),
        b.workload("secret-job", "secret-space", "secret-nowhere"),
    )

    seen, every = rows(member, "findings"), rows(admin, "findings")
    pages = " ".join(answer.text for answer in crawl(member, "/findings/").values())

    assert [finding["name"] for finding in seen] == ["lost", "research", "research"]
    assert "secret-" not in f"{seen} {pages}"
    assert all("secret-" in str(finding) for finding in every)
    assert (
        sorted(member.get(finding["url"]).status_code for finding in every) == [200] * 3 + [404] * 3
    )
    assert rows(member, "findings", search="secret-guest") == []


@pytest.mark.also_on_postgresql
def test_the_list_filters_and_sorts_by_its_fields(viewer):
    load(FLAVOR, b.flavor("spot"), BROKEN, cq("a", fairSharing={"weight": 2}))
    every = rows(viewer, "findings", page_size=1)

    assert [finding["severity"] for finding in every] == ["error", "warning", "info"]
    assert rows(viewer, "findings", ordering="-severity", page_size=1) == every[::-1]
    for field in ("rule", "severity", "name", "field", "message"):
        assert rows(viewer, "findings", **{field: every[0][field]}) == every[:1]
    assert rows(viewer, "findings", search="weight is SET") == every[1:2]
    assert viewer.get("/api/v1/findings/?severity=bad").status_code == 400
    assert viewer.get("/findings/?status=bad").status_code == 400


@pytest.mark.also_on_postgresql
def test_a_stray_pod_group_and_its_queue_have_badges_and_are_linked(viewer):
    load(*v.two_teams(), v.pod_group("stray", "science", "Pending"))

    group, queue = rows(viewer, "findings", rule="podgroup-in-parent-queue")

    assert workload("stray").uid in group["object_url"]
    for page in (group["object_url"], queue["object_url"], "/clusters/"):
        assert re.search("[12] error", text(viewer.get(page.replace("/api/v1", ""))))
    assert "cluster_queue=science" in viewer.get("/findings/").text


@pytest.mark.also_on_postgresql
def test_a_member_is_told_that_anothers_fault_stops_everything(member):
    queues = [
        v.config_map(),
        v.queue("root"),
        v.queue("mine"),
        v.queue("top"),
        v.queue("leaf", "top"),
    ]
    load(*queues, v.pod_group("own", "mine", "Pending"))
    assert "outside your queues" not in text(member.get("/findings/"))
    stray = changed(v.pod_group("secret", "top", "Pending"), metadata={"namespace": "secret"})

    load(*queues, v.pod_group("own", "mine", "Pending"), stray)

    page = member.get("/findings/")
    assert "an error outside your queues can stop Volcano" in text(page)
    assert "secret" not in page.text


def test_a_queue_shows_the_errors_above_it(viewer):
    load(FLAVOR, b.cohort("a", parent="b"), b.cohort("b", parent="a"), cq(cohort="a"), MAIN)

    page = text(viewer.get("/local-queues/prod/kueue/ours/main/"))

    assert re.search("Errors above it.*Cohorts form a cycle", page)
