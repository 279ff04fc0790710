"""Links to “Will it fit?”, filled in from a waiting job."""

from decimal import Decimal
from math import ceil

from django.urls import reverse

from dashboard.domain.edits import BadField
from dashboard.domain.explanations import Bottleneck
from dashboard.domain.quantity import as_quantity
from dashboard.domain.units import is_gpu
from dashboard.models import Queue, Workload
from dashboard.queries.fit.question import read_amount
from dashboard.queries.workloads.explanations import Explanation

_MILLI = Decimal("0.001")
_FOLLOW = (("cpu", _MILLI), ("memory", Decimal(2**20)))  # A smaller pod needs less of these too.
_ANY_GPU = "nvidia.com/gpu"


def gpu_of(queue: Queue | None) -> str:
    """The resource that the form's field “GPUs” stands for."""
    offered = (each.resource for each in queue.stats.usage) if queue else ()
    return next(filter(is_gpu, offered), _ANY_GPU)


def fit_link(workload: Workload, queue: Queue, explanation: Explanation) -> str:
    return _link(workload, queue, explanation, *_as_like_pods(workload))


def smaller_link(
    workload: Workload, queue: Queue, explanation: Explanation, room: Bottleneck
) -> str:
    """As large as the room or, with none, half the job. It has fewer pods before smaller ones."""
    needed, (_, pod) = workload.resources.requests.get(room.resource, 0), _as_like_pods(workload)
    size = room.available if 0 < room.available < needed else Decimal(needed) // 2
    if not (size and pod[room.resource]):
        return ""
    if size < pod[room.resource]:
        part = size / pod[room.resource]
        pod |= {name: ceil(pod[name] * part / unit) * unit for name, unit in _FOLLOW if name in pod}
        pod[room.resource] = size
    return _link(workload, queue, explanation, int(size // pod[room.resource]), pod)


def _as_like_pods(workload: Workload) -> tuple[int, dict[str, Decimal]]:
    """The form has one kind of pod, so a launcher's requests are spread over the GPU workers."""
    resources = workload.resources
    workers = sum(each.count for each in resources.pod_sets if any(map(is_gpu, each.each)))
    pods = workers or resources.pods or 1
    return pods, {
        name: round(each / pods * 1000) * _MILLI for name, each in resources.requests.items()
    }


def _link(
    workload: Workload, queue: Queue, explanation: Explanation, pods: int, pod: dict[str, Decimal]
) -> str:
    """Empty where the form would refuse it, as for a fraction of a device."""
    each = {name: as_quantity(name, amount) for name, amount in pod.items()}
    try:
        for name, quantity in each.items():
            read_amount(name, quantity)
    except BadField:
        return ""
    bottleneck = explanation.bottleneck
    is_choosy = any(fit.ruled_out for fit in explanation.fits)
    query = {
        "flavor": bottleneck.flavors[0]
        if bottleneck and is_choosy and len(bottleneck.flavors) == 1
        else "",
        "queue": queue.pk,
        "priority": workload.priority,
        "pods": pods,
        "gpus": each.pop(gpu_of(queue), ""),
        "cpu": each.pop("cpu", ""),
        "memory": each.pop("memory", ""),
        "more": ", ".join(f"{name}={amount}" for name, amount in each.items()),
    }
    return reverse("fit", query={name: value for name, value in query.items() if value})
