"""DRA's devices count among a node's resources. The numbers here are sums done by hand."""

import pytest

from dashboard.models import Cluster, Node
from dashboard.models.nodes import cluster_nodes
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.dumps import load, rows, rows_written
from tests.support.fake_cluster import refuse
from tests.support.fit import kueue_release

pytestmark = pytest.mark.django_db

DRIVER, EXTENDED = "gpu.example.com", "example.com/gpu"
IS_GPU = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
MAPPING = {"deviceClassMappings": [{"name": "whole-gpus", "deviceClassNames": ["gpus"]}]}
KUEUE = [b.flavor(), n.node("a", 0)]


def dra_object(kind, name, version="v1", **fields):
    metadata = {"name": name, "uid": f"{kind}-{name}"}
    if kind.startswith("ResourceClaim"):
        metadata["namespace"] = "ours"
    return {
        "apiVersion": f"resource.k8s.io/{version}",
        "kind": kind,
        "metadata": metadata,
        **fields,
    }


def device_class(name="gpus", expression=IS_GPU, extended=EXTENDED):
    spec = {"selectors": [{"cel": {"expression": expression}}], "extendedResourceName": extended}
    return dra_object("DeviceClass", name, spec=spec)


def device(name, kind="gpu", memory=None):
    fields = {"name": name, "attributes": {"type": {"string": kind}}}
    if memory:
        counters = {"memory": {"value": f"{memory}Gi"}}
        fields["consumesCounters"] = [{"counterSet": "card", "counters": counters}]
    return fields


def resource_slice(devices=4, name="slice", generation=1, version="v1", **spec):
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}") for index in range(devices)]
    if version == "v1beta1":
        devices = [{"name": fields.pop("name"), "basic": fields} for fields in devices]
    pool = {"name": "pool-a", "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": "a", "pool": pool, "devices": devices} | spec
    return dra_object("ResourceSlice", name, version, spec=spec)


def claim(name, *devices, pods=(), **fields):
    results = [{"driver": DRIVER, "pool": "pool-a", "device": name, **fields} for name in devices]
    consumers = [{"resource": "pods", "name": pod} for pod in pods]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": consumers}
    return dra_object("ResourceClaim", name, status=status)


def counted(resource=EXTENDED):
    """Return how many the node has, how many are requested, and how many outside any queue."""
    node = Node.objects.get(name="a")
    amounts = node.record.allocatable, node.usage.requested, node.usage.outside_queues
    return tuple(amount.get(resource, 0) for amount in amounts)


def nodes():
    return cluster_nodes(Cluster.objects.get().installations[0])


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1"])
def test_a_class_selects_devices_in_each_version(version):
    devices = [device("gpu-0"), device("gpu-1"), device("link", "channel")]
    load(*KUEUE, device_class(), resource_slice(devices, version=version))

    assert (counted(), counted(DRIVER)) == ((2, 0, 0), (1, 0, 0))
    assert nodes().is_countable(EXTENDED)


@pytest.mark.parametrize(
    ("objects", "name"),
    [
        ([*KUEUE, device_class(), b.kueue_config_map(resources=MAPPING)], "whole-gpus"),
        ([*KUEUE, device_class(extended=None)], "gpus"),
        (KUEUE, DRIVER),
        ([v.queue("team"), n.node("a", 0), device_class(extended=None)], "deviceclass/gpus"),
        ([v.queue("team"), n.node("a", 0), device_class()], EXTENDED),
    ],
)
def test_devices_have_the_name_that_quota_uses(objects, name, admin):
    load(*objects, resource_slice())

    (node,) = rows(admin, "nodes")
    assert node["allocatable"].keys() == {"cpu", "memory", "pods", name}
    assert [row["installed"] for row in rows(admin, "capacity") if row["resource"] == name] == [4]


def test_claims_count_once_and_not_if_they_only_watch():
    training = b.workload("train", admitted_in="main")
    load(
        *(*KUEUE, device_class(), resource_slice(8), training),
        n.pod("queued", "a", workload=training, **{EXTENDED: 2}),
        claim("for-the-request", "gpu-0", "gpu-1", pods=["queued"]),
        *(n.pod(name, "a") for name in ("left", "right", "monitor")),
        claim("shared", "gpu-2", pods=["left", "right"]),
        claim("watching", "gpu-3", pods=["monitor"], adminAccess=True),
    )

    assert counted() == (8, 3, 1)


def test_a_pod_has_the_devices_that_it_has_claimed():
    training = b.workload("train", admitted_in="main")
    pod, its_claim = n.pod("one", "a", workload=training), claim("own", "gpu-0", pods=["one"])
    load(*KUEUE, device_class(), resource_slice(), training, pod, its_claim)

    assert [pod.requests for pod in nodes().pods()] == [{EXTENDED: 1}]


def test_only_the_newest_generation_of_a_pool_counts():
    load(*KUEUE, device_class(), resource_slice(8, "old"), resource_slice(3, "new", generation=2))

    assert counted() == (3, 0, 0)


def test_a_device_that_a_plugin_offers_too_counts_once():
    load(b.flavor(), n.node("a", 0, **{EXTENDED: 4}), device_class(), resource_slice())

    assert counted() == (4, 0, 0)


def test_partitions_overlap_with_each_other_and_with_their_card():
    devices = [device("card", memory=80), device("half", "mig", 40)]
    devices += [device(f"quarter-{index}", "mig", 20) for index in range(4)]
    counters = [{"name": "card", "counters": {"memory": {"value": "80Gi"}}}]
    partitions = device_class("partitions", IS_GPU.replace("'gpu'", "'mig'"), "example.com/mig")
    load(
        *(*KUEUE, device_class(), partitions, resource_slice(devices, sharedCounters=counters)),
        *(n.pod("one", "a"), claim("own", "half", pods=["one"])),
    )

    assert (counted()[:2], counted("example.com/mig")[:2]) == ((1, 1), (4, 2))


def claiming_pod():
    return n.pod("one", "a", spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": "own"}]})


UNCOUNTED = {
    "a selector beyond us": [device_class(expression=f"{IS_GPU} || true"), resource_slice(1)],
    "no slices in the dump": [device_class()],
    "no classes in the dump": [resource_slice(1)],
    "no claims in the dump": [device_class(), resource_slice(1), claiming_pod()],
    "devices on the network": [device_class(), resource_slice(nodeName=None, allNodes=True)],
    "a pod that runs with one": [n.pod("one", "a", **{EXTENDED: 1})],
    "another name in quota": [
        device_class(),
        resource_slice(),
        b.kueue_config_map(resources=MAPPING),
    ],
}


@pytest.mark.parametrize("objects", UNCOUNTED.values(), ids=UNCOUNTED)
def test_what_dra_may_supply_is_not_held_against_the_nodes(objects):
    load(*KUEUE, *objects)

    assert nodes().countable({EXTENDED: 2, "cpu": 1}) == {"cpu": 1}


def test_with_no_sign_of_dra_a_resource_that_no_node_lists_is_absent():
    load(*KUEUE)

    assert nodes().is_countable(EXTENDED)


def test_polls_follow_claims_and_slices_and_a_heartbeat_keeps_the_devices(fake):
    fake.put(n.node("a", 0), device_class(), resource_slice(), n.pod("one", "a"))
    fake.settle()
    fake.put(n.node("a", 0) | {"heartbeat": 1})
    with rows_written() as tables:
        fake.poll()
    assert (set(tables), counted()) == ({"dashboard_cluster"}, (4, 0, 0))

    fake.put(claim("own", "gpu-0", "gpu-1", pods=["one"]))
    fake.poll()
    assert counted() == (4, 2, 2)

    fake.put(dra_object("ResourceClaim", "own"), resource_slice(3, generation=2))
    fake.poll()
    assert counted() == (3, 0, 0)

    fake.faults |= dict.fromkeys(["/resourceslices?", "/deviceclasses?"], refuse(403))
    assert fake.poll().warnings == []
    assert (counted(), nodes().is_countable(EXTENDED)) == ((0, 0, 0), False)


def test_a_finding_follows_devices_whose_name_has_no_domain(fake, viewer):
    queue = b.cluster_queue("dra", b.quota(4, DRIVER))
    fake.put(n.node("a", 0), device_class(DRIVER, extended=None), resource_slice(), queue)
    fake.put(n.pod("one", "a"))
    for _ in range(2):
        fake.settle()

    fake.put(claim("own", "gpu-0", "gpu-1", pods=["one"]))
    fake.settle()

    (finding,) = rows(viewer, "findings", rule="gpus-outside-queues")
    assert f"hold 2 {DRIVER}" in finding["message"]


def waiting_job(admin, *objects, resource=EXTENDED, **workload):
    """Load a queue with no quota to spare, and return its one pending workload."""
    queue = b.cluster_queue("main", b.quota(64), b.quota(8, resource))
    holder = b.workload("holder", requests={resource: "8"}, admitted_in="main")
    queues = queue, b.local_queue("ours", "main", "main"), b.namespace("ours")
    load(*KUEUE, *queues, holder, b.workload("new", **workload), *objects)
    (row,) = rows(admin, "workloads", state="pending")
    return row


@pytest.mark.parametrize(
    ("objects", "is_blocked"),
    [
        ([], True),
        ([device_class(), resource_slice(1)], True),
        ([device_class(), resource_slice(2)], False),
        ([device_class()], False),
        (UNCOUNTED["a selector beyond us"], False),
    ],
)
def test_a_pod_of_two_devices_is_too_large_only_if_they_were_counted(admin, objects, is_blocked):
    assert waiting_job(admin, *objects, requests={EXTENDED: "2"})["blocked"] == is_blocked


@pytest.mark.parametrize(
    ("objects", "is_blocked"),
    [
        ([device_class(), resource_slice(1)], True),
        ([device_class(), resource_slice(2)], False),
        ([], False),
    ],
)
def test_the_same_goes_for_a_pod_that_claims_two_from_a_template(admin, objects, is_blocked):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpus", "count": 2}}
    template = dra_object("ResourceClaimTemplate", "pair")
    template["spec"] = {"spec": {"devices": {"requests": [request]}}}
    settings = b.kueue_config_map(resources=MAPPING), kueue_release("v0.19.2")
    pod = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "pair"}]}

    row = waiting_job(admin, template, *settings, *objects, resource="whole-gpus", pod=pod)

    assert row["blocked"] == is_blocked
