"""Checks that Volcano's cascade adds up from jobs to namespaces to queues."""

import pytest

from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import load, minute, rows, stamp, workload
from tests.support.pages import follow, text, tree_rows
from tests.support.volcano_pods import contended, job


def amounts(page):
    in_light = [row for row in tree_rows(page) if row.queue and row.queue.name == "light"]
    return {row.namespace: row.bar and row.bar.row.allocated for row in in_light}


def holds(client, **query):
    return {
        row["name"]: row["holds"] and {held["resource"]: held["allocated"] for held in row["holds"]}
        for row in rows(client, "workloads", **query)
    }


@pytest.mark.also_on_postgresql
def test_a_queue_holds_what_its_namespaces_and_their_jobs_do(admin):
    load(*contended())

    page = follow(admin, follow(admin, admin.get("/"), "light"), "ours")

    assert amounts(page) == {"": 10, "ours": 8, "secret-space": 2}
    assert "holds 6 GPUs" in text(page)
    assert holds(admin) == {
        "train": {GPU: 6},
        "tune": {GPU: 2},
        "secret-guest": {GPU: 2},
        "sweep": {GPU: 4},  # Its second pod has no node.
        "large": [],
    }
    own_page = admin.get(f"/workloads/prod/{workload('train').uid}/")
    assert f"Quota that it holds {GPU} 6" in text(own_page)


def test_a_member_sees_the_amounts_of_their_own_namespace(member):
    load(*contended())

    page = member.get("/")

    assert amounts(page) == {"": 10, "ours": 8}
    assert "secret" not in page.text


def test_what_jobs_hold_is_unknown_without_pods_and_in_the_past(admin):
    load(*(item for item in contended() if item["kind"] != "Pod"), at=minute(0))
    assert holds(admin)["train"] is None
    assert amounts(follow(admin, admin.get("/"), "light"))["ours"] is None

    load(*contended(), at=minute(1))

    assert holds(admin, at=stamp(1))["train"] is None


def test_a_running_job_whose_pods_were_not_found_does_not_hold_nothing(admin):
    group = v.pod_group("train", "main", status={"running": 1})
    load(v.queue("main"), n.node("east"), n.pod("foreign", "east"), group)

    assert holds(admin) == {"train": None}


def test_a_queue_that_has_all_it_asks_for_does_not_look_full(admin):
    cluster = v.config_map("proportion"), v.queue("main"), n.node("east")
    load(*cluster, *job("train", "main", ["east"]))

    assert "2 of 2 GPUs 6 available" in text(admin.get("/"))
