"""Defines the nodes of the simulated Kueue cluster, and the flavors that select them."""

from dashboard.demo.hardware import ACCELERATOR, RACK, Fault, Pool, UnqueuedPods
from dashboard.demo.objects import GPU, cores, gpus
from dashboard.demo.store import Json

TOPOLOGY = "racks"
FLAVOR_WITH_TOPOLOGY = "blackwell"
RACK_THAT_IS_DOWN, RACK_WITHOUT_CPU = "a100-r4", "a100-r5"
SPOT = {"key": "example.com/spot", "value": "true", "effect": "NoSchedule"}
_CAPACITY = "example.com/capacity"
_GPU_TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}
ACCELERATORS = {
    "h100": "nvidia-h100-80gb",
    "a100": "nvidia-a100-80gb",
    "l4": "nvidia-l4",
    "l40s": "nvidia-l40s",
    "t4": "nvidia-t4",
    "blackwell": "nvidia-gb200",
}


def _flavor_specs() -> dict[str, Json]:
    specs: dict[str, Json] = {
        name: {"nodeLabels": {ACCELERATOR: label}, "tolerations": [_GPU_TAINT]}
        for name, label in ACCELERATORS.items()
    }
    specs[FLAVOR_WITH_TOPOLOGY]["topologyName"] = TOPOLOGY
    specs["on-demand"] = {"nodeLabels": {_CAPACITY: "on-demand"}}
    specs["spot"] = {"nodeLabels": {_CAPACITY: "spot"}, "nodeTaints": [SPOT]}
    return specs


FLAVORS = _flavor_specs()


def _gpu_pool(
    name: str, racks: tuple[int, ...], size: dict[str, int], faults: dict[str, Fault] | None = None
) -> Pool:
    """Return a pool whose cpu is on the flavor `on-demand`, unless it has a topology."""
    capacity = "reserved" if name == FLAVOR_WITH_TOPOLOGY else "on-demand"
    labels = {ACCELERATOR: ACCELERATORS[name], _CAPACITY: capacity}
    prefix = "gb" if name == FLAVOR_WITH_TOPOLOGY else name
    return Pool(prefix, racks, size, labels, [_GPU_TAINT], faults or {})


_A100_FAULTS = {
    "a100-r2-3": Fault.UNHEALTHY_GPUS,
    "a100-r4-1": Fault.CORDONED,
    "a100-r4-2": Fault.NOT_READY,
    "a100-r5-2": Fault.IN_REPAIR,
}
_BLACKWELL_FAULTS = {"gb-r3-2": Fault.CORDONED, "gb-r4-4": Fault.UNHEALTHY_GPUS}
POOLS = (
    _gpu_pool("h100", (4, 4, 4, 4), gpus(8, 16)),
    _gpu_pool("a100", (5, 5, 5, 2, 2), gpus(8), _A100_FAULTS),
    _gpu_pool("l4", (3, 3), gpus(8, 16)),
    _gpu_pool("l40s", (1,), gpus(8)),  # The idle notebook runs here.
    _gpu_pool("t4", (3,), gpus(4)),  # Its flavor has more quota than this.
    _gpu_pool("blackwell", (4, 4, 4, 4), gpus(4, 16), _BLACKWELL_FAULTS),
    Pool("cpu", (3, 3), cores(128), FLAVORS["on-demand"]["nodeLabels"]),
    Pool("spot", (4,), cores(128), FLAVORS["spot"]["nodeLabels"], [SPOT]),
)


def _on_gpu_nodes(label: str, value: str) -> Json:
    return {"nodeSelector": {label: value}, "tolerations": [_GPU_TAINT]}


UNQUEUED_PODS = (
    # With one of these on every node, no node of the pool has all of its GPUs free.
    UnqueuedPods("inference", "embedder", gpus(1, 4), _on_gpu_nodes(ACCELERATOR, "nvidia-l4")),
    UnqueuedPods("ci", "image-builder", cores(96), _on_gpu_nodes(RACK, RACK_WITHOUT_CPU)),
)
