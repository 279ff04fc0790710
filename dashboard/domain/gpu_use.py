"""Defines samples of GPU utilization, and adds up those of one job for one step of time."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from dashboard.domain.history.series import HOUR
from dashboard.domain.quantity import is_gpu
from dashboard.domain.queues import FlavorResource

STEP_SECONDS = 300
IDLE_SECONDS = HOUR
# A GPU counts as unused up to this utilization, which `dcgmi dmon` prints as 0.000. DCGM does not
# promise that an unused GPU's activity is exactly zero.
MAX_IDLE_UTILIZATION = 0.0005
# A series seems to last this share of a step longer than it did, since its coverage looks back.
COVERAGE_OVERRUN = 0.6
ROUNDING = 1e-6

_MIG_PREFIX = "nvidia.com/mig-"
_SHARED_GPU = re.compile(r".*\.shared|volcano\.sh/v?gpu-number")
# NVIDIA's GPU Feature Discovery and GKE put these labels on a node with time-slicing or MPS.
_REPLICAS_LABEL = re.compile(r"nvidia\.com/(gpu|mig-.+)\.replicas")
_GKE_SHARING_LABEL = "cloud.google.com/gke-gpu-sharing-strategy"
_OTHER_ACCELERATORS = re.compile(
    r"gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|google\.com/tpu|huawei\.com/Ascend\w+"
    r"|aws\.amazon\.com/neuron(core|device)?|amd\.com/[a-z]px_nps\d"
)


def is_measurable(resource: str) -> bool:
    """Tell whether a resource counts GPUs, MIG devices or other accelerators."""
    if is_gpu(resource) or resource.startswith(_MIG_PREFIX):
        return True
    return bool(_SHARED_GPU.fullmatch(resource) or _OTHER_ACCELERATORS.fullmatch(resource))


def shares_its_gpus(node_labels: Mapping[str, str]) -> bool:
    """Tell whether a node gives one GPU to several pods, under whatever resource name."""
    return _GKE_SHARING_LABEL in node_labels or any(
        _REPLICAS_LABEL.fullmatch(key) and replicas not in ("0", "1")
        for key, replicas in node_labels.items()
    )


class GpuSample(Struct, frozen=True, gc=False):
    """Describes one GPU or MIG device of one pod, in the `STEP_SECONDS` before one moment."""

    namespace: str
    pod: str
    device: str  # It is unique in the cluster. Pods that have the same one share that GPU.
    at: int  # The Unix time at which the step ends.
    mean: float  # Both are from 0 to 1.
    peak: float
    coverage: float = 1  # The share of the step in which the series existed.
    mig_profile: str = ""
    node: str = ""
    is_of_whole_pod: bool = False  # Its series names no GPU, and so stands for all of its pod's.

    @property
    def is_valid(self) -> bool:
        """Tell whether its numbers are in range. NaN is not."""
        return 0 <= self.mean <= 1 and 0 <= self.peak <= 1 and 0 <= self.coverage <= 1

    @property
    def is_zero(self) -> bool:
        return max(self.mean, self.peak) <= MAX_IDLE_UTILIZATION


class GpuReading(NamedTuple):
    """Gives a running workload's latest utilization, as a mean over all its GPUs."""

    utilization: float
    measured_at: datetime
    idle_since: datetime | None = None  # It is set only once `IDLE_SECONDS` have passed.

    @property
    def idle_for(self) -> timedelta | None:
        return self.measured_at - self.idle_since if self.idle_since else None


class BusyGpus(NamedTuple):
    """Holds a number of GPUs that were measured, and how many of them were busy on average."""

    busy: float
    measured: float


def measure(
    samples: Sequence[GpuSample], held: Mapping[FlavorResource, float], *, by_coverage: bool
) -> dict[FlavorResource, BusyGpus]:
    """Divide a job's samples of one step among the GPUs that it held.

    With `by_coverage`, a series counts for the share of the step in which it existed. The series of
    a replaced pod and of its replacement overlap, so no more is measured than was held."""
    groups: defaultdict[tuple[FlavorResource, ...], list[GpuSample]] = defaultdict(list)
    keys_by_profile = {
        profile: _keys_for(profile, held) for profile in {sample.mig_profile for sample in samples}
    }
    for sample in samples:
        groups[keys_by_profile[sample.mig_profile]].append(sample)
    measured = {}
    for keys, group in groups.items():
        is_shared = any(_SHARED_GPU.fullmatch(resource) for _, resource in keys)
        busy = weight = 0.0
        for sample in group:
            if sample.is_zero or not is_shared:  # Another pod may be the one that uses it.
                share = sample.coverage if by_coverage else 1
                busy, weight = busy + sample.mean * share, weight + share
        total = sum(held[key] for key in keys)
        for key in keys if weight else ():
            gpus = min(weight, total) * held[key] / total
            measured[key] = BusyGpus(gpus * busy / weight, gpus)
    return measured


def _keys_for(mig_profile: str, held: Mapping[FlavorResource, float]) -> tuple[FlavorResource, ...]:
    """Return the flavors and resources that a device can count for.

    With the device plugin's strategy "single", pods request MIG devices as whole GPUs."""
    # A resource's name has "." where a profile has "+", as in 1g.5gb+me.
    name = _MIG_PREFIX + mig_profile.replace("+", ".")
    of_profile = tuple(key for key in held if key[1].removesuffix(".shared") == name)
    return of_profile or tuple(key for key in held if not key[1].startswith(_MIG_PREFIX))


def is_complete(
    measured: Mapping[FlavorResource, BusyGpus], held: Mapping[FlavorResource, float]
) -> bool:
    """Tell whether every GPU that the job held was measured."""
    return bool(held) and all(
        key in measured and measured[key].measured >= gpus - ROUNDING for key, gpus in held.items()
    )


def utilization_of(measured: Mapping[FlavorResource, BusyGpus]) -> float:
    busy = sum(gpus.busy for gpus in measured.values())
    return min(1, busy / sum(gpus.measured for gpus in measured.values()))
