"""No edit stalls Volcano, or keeps a paused queue from resuming.

The expected values are worked out from capacity.go and validate_queue.go at each tag.
"""

from dataclasses import replace

import pytest

from dashboard.domain.edits import Edit
from dashboard.models import Queue
from dashboard.models.cluster_state import read_cluster_state
from dashboard.schedulers.registry import SCHEDULERS
from tests.support import volcano as v
from tests.support.acting import act, changes, preview
from tests.support.builders import GPU
from tests.support.dumps import load, rows
from tests.support.fake_cluster import FakeCluster
from tests.support.fit import ask

ACTOR = SCHEDULERS["volcano"].actor
RELEASES = ("v1.11.2", "v1.12.0", "v1.12.4", "v1.13.3", "v1.14.0", "v1.15.1")
TOTAL = {"cpu": "100", "memory": "100Gi", GPU: "16"}
UP_TO_12, UP_TO_13 = RELEASES[:3], RELEASES[:4]


def gpus(count):
    return {GPU: str(count)}


def cluster(release, *objects, plugin="capacity", root=None):
    """Its nodes have 16 GPUs."""
    optional = [release and v.deployment(release), plugin and v.config_map(plugin)]
    root = v.queue("root", **({"deserved": TOTAL} | (root or {})))
    return [v.node(), root, *objects, *filter(None, optional)]


def plan(objects, *edits):
    """Return the last edit's change. Each is planned on what the earlier ones leave."""
    (installation,) = load(*objects).installations
    around = read_cluster_state(installation, Queue.objects.filter(deleted_at=None))
    for name, edit in edits:
        (queue,) = (queue for queue in around.queues.values() if queue.name == name)
        change = ACTOR.plan(edit, queue, around)
        around = replace(around, queues={**around.queues, **change.proposed_change.queues})
    assert change.is_harmful == bool(change.refusal)
    return change


def setting(name, resource=GPU, **values):
    return name, Edit("set-quota", resource=resource, values=values)


def pausing(name):
    return name, Edit("pause")


def resuming(name):
    return name, Edit("resume")


def url(client, name):
    return next(row["url"] for row in rows(client, "cluster-queues") if row["name"] == name)


FAMILY = [
    v.queue("top", capability=gpus(12), deserved=gpus(8), guarantee=gpus(4)),
    v.queue("a", "top", capability=gpus(10), deserved=gpus(4), guarantee=gpus(2)),
    v.queue("b", "top", deserved=gpus(4), guarantee=gpus(2)),
]
UNCAPPED = [v.queue("top", capability={"cpu": "50"}), v.queue("a", "top")]
STALLED = [v.queue("top", capability=gpus(32)), v.queue("a", "top", capability=gpus(32))]
EDITS = {
    "a cap above the nodes": (FAMILY, [setting("top", capability="17")], UP_TO_13),
    "a cap at the nodes": (FAMILY, [setting("top", capability="16")], ()),
    "a cap above the parent's": (FAMILY, [setting("a", capability="13")], UP_TO_13),
    "a parent's cap below a child's": (FAMILY, [setting("top", capability="9")], UP_TO_13),
    "a parent's cap removed": (FAMILY, [setting("top", capability=None)], UP_TO_12),
    "a cap that the parent lacks": (UNCAPPED, [setting("a", capability="0")], UP_TO_12),
    "a cap above what is inherited": (UNCAPPED, [setting("a", capability="17")], UP_TO_13),
    "memory is inherited": (UNCAPPED, [setting("a", "memory", capability="100Gi")], ()),
    "more memory than that": (UNCAPPED, [setting("a", "memory", capability="101Gi")], UP_TO_13),
    "children's deserved": (FAMILY, [setting("a", deserved="5")], UP_TO_13),
    "a parent's deserved": (FAMILY, [setting("top", deserved="7")], UP_TO_13),
    "children's guarantees": (FAMILY, [setting("a", guarantee="3")], UP_TO_13),
    "a parent's guarantee": (FAMILY, [setting("top", guarantee="3")], UP_TO_13),
    "a move": (FAMILY, [setting("b", deserved="3"), setting("a", deserved="5")], ()),
    "deserved is cut to the nodes": (UNCAPPED, [setting("top", deserved="17")], ["v1.13.3"]),
    "but its sum is not": (
        [*UNCAPPED, v.queue("c", deserved=gpus(9))],
        [setting("top", deserved="8")],
        UP_TO_13,
    ),
    "a deserved of 0 is dropped": (
        [v.queue("top", deserved=gpus(0)), v.queue("a", "top")],
        [setting("a", deserved="0")],
        RELEASES[:2],
    ),
    "vGPU memory is ignored": (
        UNCAPPED,
        [setting("top", "volcano.sh/vgpu-memory", capability="1")],
        ["v1.13.3"],
    ),
    "a part of a repair": (STALLED, [setting("a", capability="8")], ()),
    "a repair that uncovers more": (STALLED, [setting("top", capability="16")], ()),
    "an edit beside a stall": (STALLED, [setting("a", "cpu", capability="1")], ()),
    "a stall made worse": (STALLED, [setting("top", capability="33")], UP_TO_13),
    "a pause and its resume": (FAMILY, [pausing("a"), resuming("a")], ()),
    "a resume that brings a stall back": (
        [v.queue("a", capability=gpus(17))],
        [pausing("a"), resuming("a")],
        UP_TO_13,
    ),
    "a saved cap": (FAMILY, [pausing("a"), setting("a", capability="13")], UP_TO_13),
    "the key that a pause has added": (
        [v.queue("top", capability=gpus(8)), v.queue("a", "top")],
        [pausing("a"), setting("top", capability=None)],
        UP_TO_12,
    ),
}


@pytest.mark.parametrize(("queues", "edits", "stalled"), EDITS.values(), ids=EDITS)
def test_an_edit_is_refused_in_just_the_releases_that_it_stalls(db, queues, edits, stalled):
    refused = [
        release for release in RELEASES if plan(cluster(release, *queues), *edits).is_harmful
    ]

    assert refused == list(stalled)


@pytest.mark.parametrize(
    ("release", "plugin", "root", "says"),
    [
        (None, "capacity", None, "QUEUEDECK_VOLCANO_DEPLOYMENT"),
        ("v1.12.4", None, None, "QUEUEDECK_VOLCANO_PLUGIN"),
        (None, "capacity", {"deserved": None}, ""),
        ("v1.12.4", "proportion", None, ""),
        ("v1.12.4", "capacity-flat", None, ""),
        ("v1.13.3", "capacity", {"capability": TOTAL | gpus(32)}, ""),
        ("v1.12.4", "capacity", {"capability": TOTAL | gpus(32)}, "has only 16"),
    ],
)
def test_a_cap_above_the_nodes_is_refused_while_a_stall_is_possible(
    db, release, plugin, root, says
):
    objects = cluster(release, *FAMILY, plugin=plugin, root=root)

    change = plan(objects, setting("top", capability="17"))

    assert (change.is_harmful, says in change.refusal) == (bool(says), True)


def test_a_root_that_kept_a_smaller_deserved_does_not_stall_v1_13(db):
    objects = cluster("v1.13.3", *UNCAPPED, root={"deserved": TOTAL | gpus(8)})

    assert not plan(objects, setting("top", deserved="16")).is_harmful


@pytest.mark.parametrize(
    ("release", "plugin", "is_capped"),
    [
        ("v1.11.2", "capacity", False),
        ("v1.12.4", "capacity", False),
        ("v1.12.4", None, False),
        (None, "capacity", False),
        ("v1.12.4", "proportion", True),
        ("v1.13.0", "capacity", True),
    ],
)
def test_a_pause_leaves_out_what_the_parent_lacks_only_where_that_may_stall(
    db, release, plugin, is_capped
):
    change = plan(cluster(release, *UNCAPPED, plugin=plugin), pausing("a"))

    assert (GPU in change.request.body["spec"]["capability"]) == is_capped
    assert (f"requests only {GPU}" in " ".join(change.warnings)) != is_capped
    assert not change.refusal


@pytest.fixture
def live(db, settings, tmp_path):
    """Two jobs wait. One of them requests nothing but a GPU."""
    jobs = (
        v.with_group(v.vcjob(name, "a", "Pending", requests=asks), "Pending", minResources=asks)
        for name, asks in (("usual", {"cpu": "1"} | gpus(1)), ("bare", gpus(1)))
    )
    objects = cluster("v1.12.4", *UNCAPPED, *(made for job in jobs for made in job))
    with FakeCluster(objects, ["volcano"]) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS = ["prod"]
        fake.poll()
        yield fake


def test_a_pause_without_a_key_holds_usual_jobs_and_is_resumed_whole(live, admin):
    def spec():
        return live.store.get("Queue", "", "a")["spec"]

    before, queue = spec(), url(admin, "a")

    assert act(admin, queue, "pause").status_code == 200
    assert spec()["capability"] == {"cpu": "1m", "memory": "1"}
    assert admin.get(queue).json()["state"] == "paused"
    held = [
        row["job"]["name"] for row in rows(admin, "workloads") if row["cause"] == "queue-paused"
    ]
    assert (held, rows(admin, "findings", rule="scheduler-stalled")) == (["usual"], [])
    assert preview(admin, queue, "resume")["starts"] == ["ours/usual"]

    assert act(admin, queue, "resume").status_code == 200
    assert spec() == before


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_stalling_edit_is_a_conflict_and_nothing_is_sent(live, admin, dry_run):
    answer = act(admin, url(admin, "a"), "set-quota", resource=GPU, capability="4", dry_run=dry_run)

    assert (answer.status_code, changes(live)) == (409, [])
    assert "top does not list" in answer.json()["detail"]


def stalled(release):
    job = v.with_group(v.vcjob("waits", "other", "Pending"), "Pending")
    return cluster(release, v.queue("a", capability=gpus(17)), v.queue("other"), *job)


@pytest.mark.parametrize(
    ("release", "cause", "severities", "outcome"),
    [
        ("v1.12.4", "scheduler-stalled", ["error"], "never"),
        (None, "scheduler-stalled", ["warning"], "unknown"),
        ("v1.14.0", None, [], "starts"),
    ],
)
def test_a_stall_is_claimed_only_where_the_release_is_known_to_stall(
    admin, release, cause, severities, outcome
):
    load(*stalled(release))

    (job,) = rows(admin, "workloads")
    found = rows(admin, "findings", rule="scheduler-stalled")
    fit = ask(admin, cluster_queue="other", namespace="ours", requests={"cpu": 1}).json()

    assert (job["cause"], job["blocked"]) == (cause, outcome == "never")
    assert ([row["severity"] for row in found], fit["outcome"]) == (severities, outcome)


def test_a_preview_starts_nothing_during_a_stall_and_what_waits_after_its_repair(admin):
    load(*stalled("v1.12.4"))

    beside = preview(admin, url(admin, "other"), "set-quota", resource="cpu", capability="9")
    repair = preview(admin, url(admin, "a"), "set-quota", resource=GPU, capability="16")

    assert (beside["starts"], "starts nothing in any queue" in str(beside)) == ([], True)
    assert repair["starts"] == ["ours/waits"]


def test_a_resource_that_the_nodes_list_as_0_is_no_stall(admin):
    load(*cluster("v1.13.3", v.queue("a", capability={"example.com/fpga": "0"})))
    assert len(rows(admin, "findings", rule="scheduler-stalled")) == 1

    offering = v.node("other", **{"example.com/fpga": "0"})
    load(*cluster("v1.13.3", offering, v.queue("a", capability={"example.com/fpga": "0"})))
    assert rows(admin, "findings", rule="scheduler-stalled", status="open") == []


def test_a_cap_that_is_written_over_a_pause_can_stall(admin):
    objects = cluster("v1.12.4", v.queue("a"))
    patch = plan(objects, pausing("a")).request.body
    paused = v.queue("a", capability=patch["spec"]["capability"] | gpus(17))
    paused["metadata"] |= patch["metadata"]

    load(*cluster("v1.12.4", paused))

    assert [row["name"] for row in rows(admin, "findings", rule="scheduler-stalled")] == ["a"]


TAKINGS = {
    "a sibling's deserved": [setting("b", deserved="5")],
    "a sibling's guarantee": [setting("b", guarantee="3")],
    "a paused sibling's saved quota": [pausing("b"), setting("b", deserved="5")],
    "the parent's deserved": [setting("top", deserved="7")],
    "the parent's guarantee": [setting("top", guarantee="3")],
    "the parent's capability": [setting("top", capability="9")],
}


@pytest.mark.parametrize("edits", TAKINGS.values(), ids=TAKINGS)
def test_no_edit_gives_away_the_saved_share_of_a_paused_queue(db, edits):
    def refusing(plugin):
        return [
            release
            for release in RELEASES
            if plan(cluster(release, *FAMILY, plugin=plugin), pausing("a"), *edits).is_harmful
        ]

    assert refusing("capacity") == list(RELEASES)
    assert refusing("proportion") == ["v1.14.0", "v1.15.1"]


def test_the_saved_cap_of_a_grandchild_is_kept_too(db):
    queues = [
        v.queue("top", capability=gpus(12)),
        v.queue("mid", "top"),
        v.queue("a", "mid", capability=gpus(10)),
    ]

    change = plan(cluster("v1.15.1", *queues), pausing("a"), setting("top", capability="9"))

    assert "refuse to resume a" in change.refusal


@pytest.mark.parametrize("release", RELEASES)
def test_deserved_can_be_moved_from_a_paused_queue_to_its_sibling(admin, release):
    objects = cluster(release, *FAMILY)
    edits = pausing("a"), setting("a", deserved="3"), setting("b", deserved="5")

    for count in 2, 3:
        change = plan(objects, *edits[:count])
        assert (change.refusal, change.expected_denial) == ("", "")


DENIALS = {
    "children's sum": (FAMILY, [setting("a", deserved="5")], RELEASES[4:]),
    "a parent below that sum": (FAMILY, [setting("top", guarantee="3")], RELEASES[4:]),
    "a cap above an ancestor's": (FAMILY, [setting("a", capability="13")], RELEASES[4:]),
    "a cap below a descendant's": (FAMILY, [setting("top", capability="9")], RELEASES[4:]),
    "a cap that the parent lacks": (UNCAPPED, [setting("a", capability="1")], ["v1.14.0"]),
    "deserved above the cap": (FAMILY, [setting("a", capability="3")], RELEASES[3:]),
    "deserved below the guarantee": (FAMILY, [setting("a", deserved="1")], RELEASES[3:]),
    "deserved with no cap beside one": (UNCAPPED, [setting("top", deserved="1")], RELEASES[3:5]),
    "a guarantee alone": ([v.queue("a")], [setting("a", guarantee="1")], RELEASES[4:]),
    "a saved quota": (FAMILY, [pausing("a"), setting("a", deserved="5")], RELEASES[4:]),
    "a resume": (FAMILY, [pausing("a"), setting("b", deserved="5"), resuming("a")], RELEASES[4:]),
    "a sound edit": (FAMILY, [setting("a", deserved="3")], ()),
}


@pytest.mark.parametrize(("queues", "edits", "denying"), DENIALS.values(), ids=DENIALS)
def test_a_denial_is_expected_of_just_the_webhooks_that_check_it(db, queues, edits, denying):
    planned = {
        release: plan(cluster(release, *queues, plugin="proportion"), *edits)
        for release in RELEASES
    }

    assert [release for release in RELEASES if planned[release].expected_denial] == list(denying)
    assert all(planned[release].expected_denial in planned[release].warnings for release in denying)
