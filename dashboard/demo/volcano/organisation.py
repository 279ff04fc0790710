"""Defines the simulated queues, their nodes, and the teams that submit to them."""

from dataclasses import dataclass, field
from datetime import timedelta

from dashboard.demo.objects import GIB, GPU

Amounts = dict[str, int]

ROOT = "root"
PRIORITIES = {"batch-low": 100, "batch-normal": 1000, "batch-high": 10_000}


def cores(count: int) -> Amounts:
    return {"cpu": count, "memory": count * 8 * GIB}


def gpus(count: int, cores_each: int = 12) -> Amounts:
    """Return that many GPUs, with the cores and memory that go with them."""
    return {**cores(count * cores_each), GPU: count}


NODES = {f"gpu-{number:02}": gpus(8) for number in range(1, 13)} | {
    f"cpu-{number:02}": cores(64) for number in range(1, 3)
}


@dataclass(frozen=True)
class DemoQueue:
    parent: str
    deserved: Amounts = field(default_factory=dict)
    capability: Amounts = field(default_factory=dict)
    guarantee: Amounts = field(default_factory=dict)
    is_in_git: bool = False  # Flux manages it.


QUEUES = {
    ROOT: DemoQueue(""),
    "default": DemoQueue(ROOT),
    "autonomy": DemoQueue(ROOT, gpus(44), gpus(64), gpus(8)),
    "perception": DemoQueue("autonomy", gpus(24), gpus(40), gpus(8)),
    "planning": DemoQueue("autonomy", gpus(12), gpus(16)),
    "mapping": DemoQueue("autonomy", gpus(8), gpus(12)),
    "science": DemoQueue(ROOT, gpus(40), gpus(56), gpus(8)),
    "climate": DemoQueue("science", gpus(16), gpus(32), gpus(8)),
    "molecules": DemoQueue("science", gpus(16), gpus(24), is_in_git=True),
    "astronomy": DemoQueue("science", gpus(8), gpus(16)),
    "platform": DemoQueue(ROOT, gpus(12), gpus(24), gpus(4)),
    "inference": DemoQueue("platform", gpus(8), guarantee=gpus(4)),
    "sandbox": DemoQueue("platform", gpus(4), gpus(8)),
}
# An admin closed these queues that long before today.
CLOSED_AGO = {"astronomy": timedelta(days=3), "mapping": timedelta(hours=5)}


def path(name: str) -> list[str]:
    """Return the queue and its ancestors."""
    return [name, *path(QUEUES[name].parent)] if name else []


def children(name: str) -> list[str]:
    return [child for child, queue in QUEUES.items() if queue.parent == name]


@dataclass(frozen=True)
class Team:
    """Describes what one namespace submits to one queue."""

    namespace: str
    queue: str
    jobs: tuple[str, ...]
    gangs: tuple[tuple[int, int], ...]  # The pods that a job needs, and that it has.
    mean_gpus: int  # The GPUs that it asks for on average.
    gpus_per_pod: int = 1
    hours: float = 8


TEAMS = (
    Team("vision", "perception", ("lane-detector", "depth-net"), ((4, 8), (4, 8), (4, 4)), 26),
    Team("driving", "perception", ("lidar-fusion", "tracker"), ((2, 4), (4, 4)), 16, 2),
    Team("driving", "planning", ("route-policy", "scenario-replay"), ((2, 2), (4, 6)), 10),
    Team("maps", "mapping", ("tile-align", "road-graph"), ((2, 2), (4, 4)), 7),
    Team("weather", "climate", ("ocean-model", "downscale"), ((4, 4), (3, 6)), 28, 2, hours=10),
    Team("chemistry", "molecules", ("docking", "free-energy"), ((4, 4), (5, 8)), 14),
    Team("telescope", "astronomy", ("sky-survey", "lensing"), ((2, 2), (4, 4)), 6),
    Team("vision", "sandbox", ("augment-test", "label-check"), ((1, 1), (2, 2)), 2, hours=5),
)
