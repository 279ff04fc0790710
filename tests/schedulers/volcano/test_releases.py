"""The answers that differ between Volcano's releases."""

from pathlib import Path

import pytest

from dashboard.domain.records import Releases
from dashboard.schedulers.volcano import releases
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import load, rows
from tests.support.fit import ask
from tests.support.waiting import detail

MEMORY = "volcano.sh/vgpu-memory"


def cluster(tag, queue, *objects, config=None):
    """The root has a `deserved`, so only the Deployment tells which release from v1.11 runs."""
    deployment = [v.deployment(tag)] if tag else []
    root = v.queue("root", deserved={"cpu": "100"})
    load(v.config_map("proportion", config), root, queue, *deployment, *objects)


def as_text(span):
    first, end = (f"v{a}.{b}" + (f".{c}" if c else "") for a, b, c in (span.first, span.end))
    parts = [f"from {first}"] if span.first != Releases().first else []
    return ", ".join([*parts, f"before {end}"] if span.end != Releases().end else parts)


def test_the_manual_has_the_same_table():
    manual = (Path(__file__).parents[3] / "docs/volcano.md").read_text()
    section = manual.partition("## Releases")[2].partition("\n## ")[0]
    behaviors = (item for item in vars(releases).values() if type(item) is releases.VolcanoBehavior)

    assert [line for line in section.splitlines() if line.startswith("|")][2:] == [
        f"| {as_text(behavior.span)} | {behavior.description} |" for behavior in behaviors
    ]


@pytest.mark.parametrize(
    ("tag", "outcome", "allocated", "is_assumed"),
    [
        ("v1.12.4", "starts", None, False),
        ("v1.13.0", "never", 0, False),
        ("", "starts", None, True),
    ],
)
def test_a_cap_on_vgpu_memory_counts_from_v1_13(viewer, tag, outcome, allocated, is_assumed):
    cluster(tag, v.queue("q", capability={MEMORY: "1"}), v.node(**{MEMORY: "9000"}))

    answer = ask(viewer, cluster_queue="q", requests={"cpu": 1, MEMORY: 1024}).json()

    (queue,) = rows(viewer, "cluster-queues")
    (quota,) = (quota for quota in queue["quotas"] if quota["resource"] == MEMORY)
    assert (answer["outcome"], quota["allocated"]) == (outcome, allocated)
    assert ("vGPU memory" in str(answer["assumptions"])) == is_assumed
    assert ("field-ignored" in str(rows(viewer, "findings", name="q"))) == (tag == "v1.12.4")


def test_a_status_with_vgpu_memory_shows_that_it_is_counted(viewer):
    queue = v.queue("q", capability={MEMORY: "1000"}, allocated={MEMORY: "500"})
    cluster("", queue, v.node(**{MEMORY: "9000"}))

    assert ask(viewer, cluster_queue="q", requests={MEMORY: 1024}).json()["outcome"] == "never"


@pytest.mark.parametrize(("tag", "cause"), [("v1.9.1", "queue-at-capability"), ("v1.10.0", None)])
def test_before_v1_10_a_queue_above_its_gpu_cap_holds_back_a_job_without_gpus(viewer, tag, cause):
    queue = v.queue("q", capability={GPU: "2"}, allocated={GPU: "4"})
    jobs = v.pod_group("runs", "q", minResources={GPU: "4"}), v.pod_group("w", "q", "Pending")
    cluster(tag, queue, v.node(), *jobs)

    assert detail(viewer, "w")["cause"] == cause


@pytest.mark.parametrize(("tag", "blocked"), [("v1.12.0", True), ("v1.11.2", False), ("", False)])
def test_a_closing_queue_blocks_only_where_the_release_surely_heeds_it(viewer, tag, blocked):
    cluster(tag, v.queue("q", state="Closing"), v.node(), v.pod_group("w", "q", "Pending"))

    assert detail(viewer, "w")["blocked"] == blocked


@pytest.mark.parametrize(
    ("tag", "strict", "outcome"),
    [("v1.15.1", "true", "never"), ("v1.15.1", "false", "starts"), ("", "true", "unknown")],
)
def test_a_queue_without_a_node_group_starts_no_new_job(viewer, tag, strict, outcome):
    plugins = f"name: gang, name: proportion, {{name: nodegroup, arguments: {{strict: {strict}}}}}"
    config = f"actions: enqueue, allocate\ntiers: [plugins: [{plugins}]]"
    cluster(tag, v.queue("q"), v.node(), config=config)

    assert ask(viewer, cluster_queue="q", requests={"cpu": 1}).json()["outcome"] == outcome
