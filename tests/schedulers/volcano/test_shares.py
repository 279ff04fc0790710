"""Checks the figures that rest on pods, against sums done by hand and the scheduler's gauges."""

import gzip
import json
import random
from decimal import Decimal

import pytest
from msgspec.structs import replace

from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Cluster
from dashboard.schedulers.volcano.proportion import QueueRequest, WeightedShares
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import RECORDINGS, gpus, load, minute, queue, rows, stamp
from tests.support.forecasts import named, simulate
from tests.support.volcano_pods import contended, job

FIGURES = "allocated", "nominal", "borrowed", "available", "lent"
RECORDED = sorted(RECORDINGS.with_name("volcano-shares").glob("*.gauges.json"))


def round_by_round(total, requests):
    """Share as the plugin's source does, for so many rounds that next to nothing is left."""
    deserved, unmet, left = dict.fromkeys(requests, 0), dict(requests), total
    while unmet and left > 1e-6:
        weights = sum(request.weight for request in unmet.values())
        for key, (weight, guarantee, ceiling) in list(unmet.items()):
            deserved[key] = max(guarantee, min(deserved[key] + left * weight / weights, ceiling))
            if deserved[key] >= ceiling:
                del unmet[key]
        left = total - sum(deserved.values())
    return deserved


def test_the_shares_are_where_the_plugins_rounds_end():
    chance = random.Random(1)
    for _ in range(500):
        total = chance.randint(1, 60) * 1000
        amounts = [0, 0, 1000, 3000, 8000, 20000]
        every = [
            QueueRequest(chance.randint(1, 9), chance.choice(amounts[:5]), chance.choice(amounts))
            for _ in range(chance.randint(2, 7))
        ]
        requests = dict(enumerate(every[:-1]))  # The last queue has no PodGroup yet.
        shares = WeightedShares(total, requests)

        deserved = {key: shares.deserved(key) for key in requests}

        assert deserved == pytest.approx(round_by_round(total, requests), abs=0.01)
        for key, request in enumerate(every):
            larger = request._replace(ceiling=request.ceiling + chance.choice(amounts))
            expected = round_by_round(total, requests | {key: larger})[key]
            assert shares.deserved_if(key, larger) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("gauges", RECORDED, ids=lambda path: path.name)
def test_deserved_is_that_of_the_real_schedulers_gauges(db, gauges):
    dump = gauges.with_name(gauges.name.replace("gauges.json", "json.gz"))
    load(*json.loads(gzip.decompress(dump.read_bytes()))["items"])

    for name, resource, deserved in json.loads(gauges.read_text()):
        (row,) = (row for row in queue(name).quotas if row.resource == resource)
        rounding = 1 if resource == "memory" else 0.001
        assert float(row.nominal) == pytest.approx(deserved, abs=rounding, rel=0), (name, resource)


@pytest.mark.also_on_postgresql
def test_queues_that_ask_for_too_much_share_the_nodes_by_weight(db):
    load(*contended())

    assert gpus(queue("light"), *FIGURES) == (10, 16 / 4, 10 - 4, 0, 0)
    assert gpus(queue("heavy"), *FIGURES) == (4, 16 * 3 / 4, 0, 2, 12 - 4 - 2)
    assert gpus(queue("idle"), *FIGURES) == (0, 0, 0, 2, 0)


def test_available_is_what_a_queue_would_get_if_it_asked(db):
    queues = v.queue("small"), v.queue("greedy", weight=3), v.queue("idle", weight=4)
    jobs = *job("few", "small", ["east"]), *job("huge", "greedy", unbound=1, gpus=20)
    load(v.config_map("proportion"), n.node("east", 16), *queues, *jobs)

    assert gpus(queue("small"), "nominal", "available") == (2, 16 / 4 - 2)
    assert gpus(queue("idle"), "nominal", "available") == (0, 16 * 4 / 8)


@pytest.mark.parametrize("plugin", ["proportion", "capacity", "capacity-flat"])
def test_foreign_pods_and_broken_nodes_are_not_available_and_not_lent(db, plugin):
    nodes = n.node("up"), n.node("cordoned", cordoned=True), n.node("down", ready=False)
    queues = v.queue("root"), v.queue("main", deserved={GPU: "22"})
    pods = n.pod("foreign", "up", 3), *job("train", "main", ["up"], unbound=10)
    load(v.config_map(plugin), *nodes, *queues, *pods)

    assert gpus(queue("main"), *FIGURES, "maximum") == (2, 22, 0, 8 - 3 - 2, 0, 24)


def test_only_pods_that_wait_or_run_count(db):
    group, *pods = job("train", "main", ["east"], unbound=1)
    leaving = n.pod("leaving", "east", 1, workload=group)
    leaving["metadata"]["deletionTimestamp"] = stamp(0)
    done, lost = (
        n.pod(phase.lower(), "east", 1, workload=group, phase=phase)
        for phase in ("Succeeded", "Unknown")
    )
    cluster = v.config_map("proportion"), n.node("east"), v.queue("main")
    load(*cluster, group, *pods, leaving, done, lost)

    assert gpus(queue("main"), "allocated", "nominal", "available") == (2, 4, 8 - 2 - 1 - 1)


def test_a_queue_deserves_its_guarantee_only_while_it_has_a_pod_group(db):
    queues = [v.queue(name, guarantee={GPU: "3"}) for name in ("empty", "done")]
    jobs = *job("old", "done", phase="Completed"), *job("new", "main", unbound=4)
    load(v.config_map("proportion"), n.node("east"), *queues, v.queue("main"), *jobs)

    deserved = [gpus(queue(name), "nominal") for name in ("empty", "done", "main")]
    assert deserved == [(0,), (3,), (8 - 3 - 3,)]


@pytest.mark.parametrize(
    ("tag", "capability", "deserved"),
    [
        ("v1.15.1", {}, 16),
        ("v1.10.2", {}, 8),
        ("v1.8.2", {"example.com/fpga": "1"}, 8),
        ("v1.5.1", {"example.com/fpga": "1"}, 0),
        ("v1.5.1", {"cpu": "4"}, 8),
    ],
)
def test_older_releases_share_less(db, tag, capability, deserved):
    main = v.queue("main", parent="", capability=capability)
    del main["status"]["allocated"]
    nodes = n.node("up"), n.node("down", ready=False)
    jobs = job("train", "main", ["up"], unbound=9)
    load(v.config_map("proportion"), v.deployment(tag), *nodes, main, *jobs)

    assert gpus(queue("main"), "allocated", "nominal") == (2, deserved)


def test_without_pods_the_share_is_unknown_and_the_note_says_how_to_read_them(volcano, settings):
    settings.READ_PODS = {"": "false"}
    volcano.put(*contended())
    volcano.settle()

    light = queue("light")
    assert gpus(light, *FIGURES) == (10, None, None, None, None)
    assert "`readPods=true`" in " ".join(light.quota_notes)


def test_a_past_moment_has_its_own_share(viewer):
    load(*contended(), at=minute(0))
    later = [item for item in contended() if not item["metadata"]["name"].startswith("large")]
    load(*later, at=minute(1))

    def deserved(**query):
        (light,) = rows(viewer, "cluster-queues", name="light", **query)
        return next(quota["nominal"] for quota in light["quotas"] if quota["resource"] == GPU)

    assert (deserved(at=stamp(0)), deserved()) == (4, 16 - 8)


def test_a_preview_gives_the_shares_after_the_change(db):
    queues = v.queue("busy", allocated={GPU: "4"}), v.queue("capped", capability={GPU: "1"})
    refused = v.unschedulable("Pending: 2 Unschedulable")
    jobs = job("train", "busy", ["east"] * 2) + job("tune", "capped", unbound=2, status=refused)
    jobs[3]["spec"] |= {"minMember": 2, "minResources": {GPU: "4"}}
    load(
        v.config_map("proportion"), n.node("east", 12), n.pod("foreign", "east", 1), *queues, *jobs
    )
    capped = queue("capped").record
    raised = tuple(replace(bounds, capability=Decimal(10)) for bounds in capped.bounds)

    forecast = simulate([replace(capped, bounds=raised)])

    (installation,), key = (
        Cluster.objects.get().installations,
        QueueKey(Level.CLUSTER_QUEUE, "capped"),
    )
    after = installation.adapter.quota_rows(
        forecast.stats, [key], installation.setup, forecast.node_totals
    )
    (row,) = (row for row in after[key] if row.resource == GPU)
    assert named(forecast.starts) == {"ours/tune"}
    assert (row.allocated, row.nominal, row.available) == (4, 4, 12 - 1 - 4 - 4)
