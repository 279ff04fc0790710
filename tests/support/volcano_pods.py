"""Builds Volcano clusters whose pods are known."""

from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.builders import GPU


def job(name, queue, bound=(), unbound=0, gpus=2, namespace="ours", phase=None, **spec):
    """Return a PodGroup and its pods: one on each node in `bound`, and so many on no node."""
    phase = phase or ("Running" if bound else "Inqueue")
    spec = {"minResources": {GPU: str(gpus)}, "status": {"running": len(bound)}} | spec
    group = v.pod_group(name, queue, phase, namespace, **spec)
    on_nodes = enumerate([*bound, *[""] * unbound])
    pods = (n.pod(f"{name}-{number}", node, gpus, workload=group) for number, node in on_nodes)
    return [group, *pods]


def contended(plugin="proportion"):
    """Two nodes have 16 GPUs, of which 2 are free.

    `light` has weight 1 and holds 10. `heavy` has weight 3, holds 4 and asks for 10 more."""
    return [
        v.config_map(plugin),
        n.node("east"),
        n.node("west"),
        v.queue("root", allocated={GPU: "14"}),
        v.queue("light", weight=1, allocated={GPU: "10"}),
        v.queue("heavy", weight=3, allocated={GPU: "4"}),
        v.queue("idle", weight=4),
        *job("train", "light", ["east"] * 3),
        *job("tune", "light", ["east"]),
        *job("secret-guest", "light", ["west"], namespace="secret-space"),
        *job("sweep", "heavy", ["west"], unbound=1, gpus=4),
        *job("large", "heavy", unbound=1, gpus=6),
    ]
