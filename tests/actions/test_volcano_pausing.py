"""Tests Volcano's pause, which replaces a queue's quota and must give it back."""

import json
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.demo.writes import apply_patch
from dashboard.domain.edits import Edit
from dashboard.domain.records import Setup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.volcano.kinds import QUEUE
from tests.support import volcano as v
from tests.support.acting import act, changes, edit
from tests.support.builders import GPU

VOLCANO = SCHEDULERS["volcano"]
MODELS = "/api/v1/cluster-queues/prod/volcano/models/"
DEVICES = (GPU, "example.com/fpga", "rdma/hca")

quantities = st.dictionaries(
    st.sampled_from(("cpu", "memory", "pods", "hugepages-2Mi", *DEVICES)),
    st.sampled_from((0, 3, "0", "2", "1500m", "1e3", "64Gi", "1000000000Gi")),
)
specs = st.fixed_dictionaries(
    {},
    optional={
        "capability": quantities,
        "deserved": quantities,
        "guarantee": st.fixed_dictionaries({}, optional={"resource": quantities}),
        "reclaimable": st.booleans(),
        "weight": st.integers(1, 9),
        "priority": st.integers(0, 9),
    },
)


def after(action, queue, devices):
    record = VOLCANO.parse(QUEUE, json.dumps(queue).encode())
    around = ClusterState({}, setup=Setup(capacity=dict.fromkeys(devices, 8)))
    request = VOLCANO.actor.plan(Edit(action), record, around).request
    return apply_patch(deepcopy(queue), request.form, request.body, of_status=False)


@given(specs, st.sets(st.sampled_from(DEVICES)), st.dictionaries(st.sampled_from("ab"), st.text()))
def test_pause_then_resume_restores_any_queue_exactly(spec, devices, annotations):
    queue = v.queue("any") | {"spec": spec}
    queue["metadata"] |= {"annotations": annotations} if annotations else {}

    paused = after("pause", queue, devices)
    resumed = after("resume", paused, devices)

    least = {"cpu": "1m", "memory": "1"} | dict.fromkeys(devices, "0")
    assert least.items() <= paused["spec"]["capability"].items()
    assert (paused["spec"]["reclaimable"], {"deserved", "guarantee"} & paused["spec"].keys()) == (
        False,
        set(),
    )
    assert json.dumps(resumed, sort_keys=True) == json.dumps(queue, sort_keys=True)


def spec(volcano):
    return volcano.store.get("Queue", "", "models")["spec"]


def gpus(client):
    return next(quota for quota in client.get(MODELS).json()["quotas"] if quota["resource"] == GPU)


def test_a_paused_queue_shows_its_saved_quota_and_an_edit_waits_for_the_resume(volcano, admin):
    act(admin, MODELS, "pause")
    assert (admin.get(MODELS).json()["state"], gpus(admin)["nominal"]) == ("paused", 4)

    assert act(admin, MODELS, "set-quota", resource=GPU, deserved="3").status_code == 200
    assert (gpus(admin)["nominal"], "deserved" in spec(volcano)) == (3, False)

    act(admin, MODELS, "resume")
    assert spec(volcano) == {"parent": "science", "deserved": {GPU: "3"}}


def test_a_saved_quota_that_the_resume_could_not_restore_is_refused(volcano, admin):
    """Its sibling has 4 of the parent's 8."""
    act(admin, MODELS, "pause")

    answer = act(admin, MODELS, "set-quota", resource=GPU, deserved="5")

    assert (answer.json()["code"], gpus(admin)["nominal"], len(changes(volcano))) == (
        "denied",
        4,
        1,
    )


def test_a_second_pause_does_not_save_the_pausing_caps(volcano, admin):
    before = spec(volcano)

    outcomes = [
        act(admin, MODELS, action).json()["audit"]["outcome"]
        for action in ("pause", "pause", "resume")
    ]

    assert (outcomes, spec(volcano)) == (["succeeded", "unchanged", "succeeded"], before)


def test_a_cap_that_was_set_by_hand_has_nothing_to_resume(volcano, admin):
    caps = {"capability": {"cpu": "1m", "memory": "1"}, "deserved": None}
    edit(volcano, "Queue", "models", lambda queue: queue["spec"].update(caps))
    volcano.poll()

    assert (act(admin, MODELS, "resume").status_code, changes(volcano)) == (409, [])


def test_what_volcano_has_not_is_refused_with_the_reason(volcano, admin):
    parent = act(admin, "/api/v1/cohorts/prod/volcano/science/", "pause")
    drain = act(admin, MODELS, "drain")

    assert (parent.status_code, drain.status_code, changes(volcano)) == (400, 400, [])
    assert "maintenance window" in parent.json()["detail"]
    assert drain.json()["detail"] in admin.get(MODELS.removeprefix("/api/v1")).text


def test_giving_a_paused_queues_share_to_its_sibling_is_refused(volcano, admin):
    act(admin, MODELS, "pause")

    sibling = MODELS.replace("models", "secret-sibling")
    answer = act(admin, sibling, "set-quota", resource=GPU, deserved="5", dry_run=True)

    assert (answer.status_code, "refuse to resume models" in answer.json()["detail"]) == (409, True)


@pytest.mark.parametrize(
    ("theirs", "state", "actions"),
    [
        ({GPU: "7"}, "paused", ["resume"]),
        ({"cpu": "10"}, "paused", ["pause", "resume"]),
        ({"cpu": "10", "memory": "8Gi"}, "open", ["resume"]),
        ({"cpu": "10", "memory": "8Gi"}, "open", ["pause", "resume"]),
    ],
)
def test_an_edit_over_the_pause_is_kept_and_the_saved_quota_is_not_lost(
    volcano, admin, theirs, state, actions
):
    act(admin, MODELS, "pause")
    edit(volcano, "Queue", "models", lambda queue: queue["spec"]["capability"].update(theirs))
    volcano.poll()
    assert admin.get(MODELS).json()["state"] == state

    for action in actions:
        act(admin, MODELS, action)

    assert spec(volcano) == {"parent": "science", "deserved": {GPU: "4"}, "capability": theirs}
