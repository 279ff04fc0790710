"""Builds a small GPU cluster, and reads its capacity."""

from tests.support import builders as b
from tests.support.dumps import rows
from tests.support.nodes import node, pod, taint

GPU = b.GPU
H100 = {"gpu": "h100"}
ROW = f"capacity/prod/kueue/h100:{GPU.replace('/', '~2F')}"


def queues(**flavor_spec):
    """Return a cohort with 8 GPUs of its own, above a queue with 32 and another team's queue."""
    return [
        b.flavor("h100", nodeLabels=H100, **flavor_spec),
        b.flavor("secret-flavor"),
        b.cohort("root", b.quota(8, GPU, "h100")),
        b.cluster_queue("research", b.quota(32, GPU, "h100"), cohort="root"),
        b.cluster_queue("secret-queue", b.quota(4, "cpu", "secret-flavor"), cohort="root"),
        b.local_queue("ours", "main", "research"),
    ]


def gpu_node(name, gpus=8, labels=None, **options):
    return node(name, gpus, labels=H100 | (labels or {}), **options)


def gpu_job(name, gpus, admitted=True, **options):
    admitted_in = "research" if admitted else None
    return b.workload(
        name, requests={GPU: str(gpus)}, admitted_in=admitted_in, on="h100", **options
    )


def mixed_cluster():
    """Return six nodes of 8 GPUs. Three are usable, with 3, 6 and 8 free; the last has no cpu."""
    train = gpu_job("train", 6)
    return [
        *queues(),
        train,
        gpu_node("secret-a", labels={"rack": "r10"}),
        gpu_node("secret-b", labels={"rack": "r2"}),
        gpu_node("secret-starved", labels={"rack": "r2"}),
        gpu_node("secret-cordoned", cordoned=True),
        gpu_node("secret-down", ready=False),
        gpu_node("secret-repaired", taints=[taint("example.com/repair")]),
        node("secret-plain", 0),
        pod("train-0", "secret-a", 5, workload=train, cpu=4),
        pod("train-1", "secret-cordoned", 1, workload=train),
        pod("secret-stray", "secret-b", 2, namespace="secret-space", cpu=10, memory="12Gi"),
        pod("secret-hog", "secret-starved", namespace="secret-space", cpu="63500m"),
        pod("done", "secret-b", 6, phase="Succeeded"),
    ]


def figures(client, *names, flavor="h100", resource=GPU, **query):
    listed = rows(client, "capacity", **query)
    (row,) = (row for row in listed if (row["flavor"], row["resource"]) == (flavor, resource))
    return tuple(row[name] for name in names)
