"""Defines the nodes of the simulated Volcano cluster."""

from dashboard.demo.hardware import ACCELERATOR, RACK, Fault, Pool, UnqueuedPods
from dashboard.demo.objects import cores, gpus

A100, L4 = {ACCELERATOR: "nvidia-a100-80gb"}, {ACCELERATOR: "nvidia-l4"}
RACK_THAT_IS_DOWN, RACK_WITHOUT_CPU = {RACK: "gpu-r4"}, {RACK: "v100-r1"}
_FAULTS = {
    "gpu-r2-3": Fault.UNHEALTHY_GPUS,
    "gpu-r4-1": Fault.CORDONED,
    "gpu-r4-2": Fault.NOT_READY,
    "v100-r1-2": Fault.IN_REPAIR,
}
POOLS = (
    Pool("cpu", (2,), cores(64), {}),
    Pool("gpu", (4, 4, 4, 2), gpus(8), A100, faults=_FAULTS),
    Pool("l4", (3,), gpus(4), L4),
    Pool("v100", (2,), gpus(4), {ACCELERATOR: "nvidia-v100"}, faults=_FAULTS),
)
UNQUEUED_PODS = (
    # With one of these on every node, no node of the pool has all of its GPUs free.
    UnqueuedPods("search", "embedder", gpus(1, 4), {"nodeSelector": L4}),
    UnqueuedPods("ci", "image-builder", cores(48), {"nodeSelector": RACK_WITHOUT_CPU}),
)
