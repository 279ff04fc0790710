"""The overview and the switcher show several clusters."""

import pytest

from dashboard.models import Cluster
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import gpus, load, queue, rows
from tests.support.pages import text, tree


@pytest.fixture(autouse=True)
def clusters(db):
    load(*b.two_teams(), cluster="east")
    load(*v.two_teams(), cluster="arn:aws:eks:west/1")
    load(*b.two_teams(), *v.two_teams(), cluster="mixed")


def test_each_has_its_counts_and_its_tightest_resource(viewer):
    """Kueue uses 4 of its quota of 6 cpu, and Volcano 7 of the nodes' 16 GPUs."""
    found = {
        row["name"]: (
            (row["pending"], row["reserved"], row["admitted"]),
            [row["tightest"][name] for name in ("resource", "allocated", "capacity")],
        )
        for row in rows(viewer, "clusters")
    }

    assert found == {
        "east": ((3, 0, 2), ["cpu", 4, 6]),
        "arn:aws:eks:west/1": ((1, 0, 3), [b.GPU, 7, 16]),
        "mixed": ((4, 0, 5), ["cpu", 4, 6]),
    }


@pytest.mark.parametrize("parent", [None, "gone", "stray"], ids=["none", "missing", "cyclic"])
def test_a_queue_outside_the_tree_is_counted_once(viewer, parent):
    """The root's status has its 6 GPUs already, so 6 of 16 are free."""
    held = {"root": 10, "a": 4}
    tree = (v.queue(name, allocated={b.GPU: gpus}) for name, gpus in held.items())
    stray = v.queue("stray", parent, allocated={b.GPU: 6})
    load(v.config_map(), v.node(), *tree, stray, cluster="odd")

    (row,) = rows(viewer, "clusters", name="odd")

    assert (row["tightest"]["allocated"], row["tightest"]["capacity"]) == (10, 16)
    assert gpus(queue("a"), "available") == (6,)


def test_the_overview_shows_work_that_stops_all_scheduling(viewer):
    load(*v.two_teams(), v.pod_group("high", "science"), cluster="stuck")

    assert text(viewer.get("/clusters/")).count("1 job in a parent queue") == 1


def test_the_overview_tells_a_failing_cluster_from_a_good_one(viewer, member):
    Cluster.objects.filter(name="east").update(
        context="east", error="Cannot reach secret-host.", is_interrupted=True
    )

    page = text(viewer.get("/clusters/"))

    assert (page.count("Failing"), page.count("Cannot reach secret-host.")) == (1, 1)
    assert "secret" not in member.get("/clusters/").text
    assert "east Kueue, failing" in text(viewer.get("/?cluster=mixed"))


def test_the_switcher_leads_to_each_cascade(viewer):
    assert "?cluster=arn%3Aaws%3Aeks%3Awest%2F1" in viewer.get("/").text

    roots = [name for name in tree(viewer.get("/?cluster=mixed")) if not name.startswith(".")]
    assert roots == ["root", "root"]
