"""The reasons for which nodes refuse a pod, as Volcano's source and public reports word them."""

import pytest

from dashboard.schedulers.volcano.parsing.messages import read_message
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.waiting import detail

VGPU = "volcano.sh/vgpu-number"
NPU_LABEL = (
    "node check failed. for details,log by search keywords <checkNodeNPUByTask : check Node n1 "
    "label [accelerator-type] Failed, value is module-910b-8> in volcano's log"
)


def refused(reasons, nodes=2, pods=1, pending="1 Unschedulable"):
    return (
        f"1/{pods} tasks in gang unschedulable: pod group is not ready, {pods} Pending; Pending: "
        f"{pending}. Origin reason is p: 0/{nodes} nodes are unavailable: {reasons}."
    )


@pytest.mark.parametrize(
    ("reasons", "hint"),
    [
        ("1 Insufficient cpu, 1 node(s) pod number exceeded", "nodes-full"),
        ("2 node(s) didn't have free ports for the requested pod ports", "nodes-full"),
        ("2 the CPU load of the node exceeds the upper limit.", "nodes-full"),
        ("2 hami-vgpuDeviceSharing not enough gpu fitted on this node", "nodes-full"),
        ("2 container main cannot be assigned by numa", "nodes-full"),
        ("1 Insufficient cpu, 1 node group label not found", "nodes-full"),
        ("1 node group affinity not specified, 1 node group label not found", "no-node-group"),
        ("2 node not satisfy", "no-node-group"),
        ("1 no enough gpu cards on node a, 1 no enough gpu cards on node b", "no-device"),
        ("2 node not initialized with devicehamivgpu", "no-device"),
        (f"2 {NPU_LABEL}", "no-device"),
        ("2 node(s) had volume node affinity conflict", "no-node"),
        ("2 not allow to dispatch to revocable node", "no-node"),
        ("1 node(s) were unschedulable, 2 node(s) had untolerated taint {a: b}", "no-node"),
        ("1 node(s) were unschedulable, 1 node group label not found", "nodes-unavailable"),
        ("2 node(s) had untolerated taint {node.kubernetes.io/not-ready: }", "nodes-unavailable"),
        ("2 hami-vgpuDeviceSharing error", "unrecognized"),
        ("2 node(s) didn't match pod affinity rules", "unrecognized"),
        ("1 Insufficient cpu, 1 the extender says no", "unrecognized"),
    ],
)
def test_each_reason_has_its_class(reasons, hint):
    assert read_message(refused(reasons), 1).hint == hint


@pytest.mark.parametrize(("min_member", "hint"), [(2, "no-node"), (1, "unrecognized")])
def test_one_pod_without_a_node_blocks_only_a_gang_that_needs_it(min_member, hint):
    message = refused("2 had taint {a: b}", pods=2, pending="1 Schedulable, 1 Unschedulable")

    assert read_message(message, min_member).hint == hint


def test_what_is_kept_of_a_message_does_not_change_as_nodes_fill():
    messages = (refused(f"{n} Insufficient cpu, {9 - n} had taint {{a: b}}", 9) for n in (3, 4))

    assert len({read_message(message, 1) for message in messages}) == 1


def waits(message, *objects, **requests):
    status = v.unschedulable(message)
    group = v.pod_group("w", "q", "Inqueue", status=status, minResources={"cpu": "1", **requests})
    load(v.config_map(), v.queue("root"), v.queue("q"), group, *objects)


def test_an_unknown_reason_is_quoted_without_other_teams_names(viewer, member):
    waits(refused("2 kept for job theirs/secret"), v.node())

    found = detail(member, "w")

    assert (found["cause"], found["blocked"]) == (None, False)
    assert "2 kept for job (hidden)" in found["explanation"]["text"]
    assert "theirs/secret" in detail(viewer, "w")["explanation"]["text"]


def test_a_message_is_classified_before_it_is_cut(viewer):
    cards = ", ".join(f"1 no enough gpu cards on node node-{number}" for number in range(500))
    waits(refused(f"{cards}, 9 not enough gpu fitted on this node", 509), v.node())

    assert detail(viewer, "w")["cause"] == "nodes-full"


@pytest.mark.parametrize(("offered", "cause"), [("0", "no-node-matches"), ("4", "nodes-full")])
def test_too_few_cards_block_if_the_other_nodes_never_have_room(viewer, offered, cause):
    nodes = v.node("a", **{VGPU: "4"}), v.node("b", **{VGPU: offered})
    waits(refused(f"1 Insufficient {VGPU}, 1 no enough gpu cards on node a"), *nodes, **{VGPU: "2"})

    assert detail(viewer, "w")["cause"] == cause
