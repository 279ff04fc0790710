"""Tests when an autoscaler could add a node, by the rules in its own documentation."""

import json
from decimal import Decimal

import pytest

from dashboard.domain.placement import Placement, Requirement, Toleration
from dashboard.kube.kinds import AUTOSCALER_STATUS, NODE_POOL
from dashboard.schedulers.autoscalers import PARSERS, autoscaling_in
from tests.support.autoscalers import autoscaler_status, node_pool
from tests.support.builders import GPU
from tests.support.nodes import taint

ZONE = "topology.kubernetes.io/zone"
OLD_STATUS = """NodeGroups:
  Name:        gpus
  Health:      Healthy (ready=2 registered=2 cloudProviderTarget=2 (minSize=0, maxSize={most}))
  ScaleUp:     {activity} (ready=2 cloudProviderTarget=2)
"""


def parsed(kind, manifest):
    return PARSERS[kind](json.dumps(manifest).encode())


def could_add(kind, manifest, placement=None):
    autoscaling = autoscaling_in({kind: [parsed(kind, manifest)]})
    return bool(autoscaling.could_add(placement or Placement(), {GPU: Decimal(1)}))


@pytest.mark.parametrize(
    ("status", "can_grow"),
    [
        (autoscaler_status(), True),
        (autoscaler_status((3, 3), (0, 1)), True),
        (autoscaler_status((3, 3), (10, 10)), False),
        (autoscaler_status(text=OLD_STATUS.format(most=3, activity="NoActivity")), True),
        (autoscaler_status(text=OLD_STATUS.format(most=2, activity="NoActivity")), False),
        (autoscaler_status(text=OLD_STATUS.format(most=2, activity="InProgress")), True),
    ],
)
def test_the_cluster_autoscaler_adds_nodes_until_every_group_is_at_its_maximum(status, can_grow):
    assert could_add(AUTOSCALER_STATUS, status) == can_grow


def test_a_status_that_only_counts_other_nodes_is_the_same_record():
    before, after = autoscaler_status((1, 5)), autoscaler_status((2, 5))

    assert parsed(AUTOSCALER_STATUS, before) == parsed(AUTOSCALER_STATUS, after)


IN_ZONES = node_pool(requirements=[{"key": ZONE, "operator": "In", "values": ["a", "b"]}])
NOT_IN_A = Placement(affinity=((Requirement(ZONE, "NotIn", ("a",)),),))
NOT_IN_EITHER = Placement(affinity=((Requirement(ZONE, "NotIn", ("a", "b")),),))
TOLERANT = Placement(tolerations=(Toleration("team", "Exists"),))


@pytest.mark.parametrize(
    ("pool", "placement", "serves"),
    [
        (node_pool(), Placement({ZONE: "a"}), True),
        (node_pool(), Placement({"team": "vision"}), False),
        (node_pool(labels={"team": "vision"}), Placement({"team": "vision"}), True),
        (node_pool("gpus"), Placement({"karpenter.sh/nodepool": "cpus"}), False),
        (IN_ZONES, Placement({ZONE: "b"}), True),
        (IN_ZONES, Placement({ZONE: "c"}), False),
        (IN_ZONES, NOT_IN_A, True),
        (IN_ZONES, NOT_IN_EITHER, False),
        (node_pool(taints=[taint("team")]), Placement(), False),
        (node_pool(taints=[taint("team")]), TOLERANT, True),
        (node_pool(taints=[taint(GPU)]), Placement(), True),
        (node_pool(limits={"cpu": "1k"}, used={"cpu": "1000"}), Placement(), False),
        (node_pool(limits={"cpu": "1k"}, used={"cpu": "999"}), Placement(), True),
        (node_pool(limits={"amd.com/gpu": 0}), Placement(), True),
    ],
)
def test_a_node_pool_serves_the_pods_that_its_template_and_limits_allow(pool, placement, serves):
    assert could_add(NODE_POOL, pool, placement) == serves


def test_an_autoscaler_is_not_ruled_out_while_its_status_may_not_be_read():
    autoscaling = autoscaling_in({}, forbidden=[AUTOSCALER_STATUS])

    assert "may not get the ConfigMap" in autoscaling.could_add(Placement(), {})
    assert not autoscaling_in({}).could_add(Placement(), {})
