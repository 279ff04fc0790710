"""Makes up each job's GPU utilization, from its name and the time alone."""

from collections.abc import Sequence
from functools import cache
from math import inf
from random import Random
from typing import NamedTuple
from zlib import crc32

from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.series import HOUR

_CYCLE_STEPS = 331  # It is a prime, so that no two days look the same.


class _Work(NamedTuple):
    """Describes what one kind of work does to a GPU."""

    mean: float
    spread: float
    start_up: int = 600  # For so many seconds, it only loads its data.
    checkpoints: bool = False


_TRAINING = _Work(0.91, 0.04, checkpoints=True)
_FINE_TUNING = _Work(0.76, 0.07, checkpoints=True)
_EVALUATING = _Work(0.58, 0.14)
_STARVED_OF_DATA = _Work(0.30, 0.09)
_SERVING = _Work(0.45, 0.15, start_up=0)
_INTERACTIVE = _Work(0.22, 0.2)
_USUAL_WORK = *[_TRAINING] * 5, *[_FINE_TUNING] * 3, _EVALUATING, _STARVED_OF_DATA
# A job whose name has one of these does that work. Any other does some of the usual.
_WORK_BY_NAME = {
    "jupyter": _INTERACTIVE,
    "caption-api": _SERVING,
    "keyword-spotter": _SERVING,
    "-smoke": _SERVING,
    "-eval": _SERVING,
    "policy-base": _TRAINING,
    "value-model": _STARVED_OF_DATA,
    "video-encoder": _STARVED_OF_DATA,
    "sim-rollouts": _STARVED_OF_DATA,
    "downscale": _STARVED_OF_DATA,
    "benchmark": _EVALUATING,
    "regression-suite": _EVALUATING,
}
# So long after its start, the notebook was left alone, and the training hung.
_IDLE_AFTER = {"jupyter-lab": 3 * HOUR, "forecast-tuning": 14 * HOUR}


class GpuProfile(NamedTuple):
    """Gives the utilization of one job's GPUs. Its ages are in seconds since the pods started."""

    cycle: Sequence[float]
    offset: int
    busy_from_age: int
    busy_until_age: float

    def utilization(self, at: int, started_at: int) -> float:
        """Return the mean of the step that ends at the Unix time `at`."""
        if self.busy_from_age < at - started_at <= self.busy_until_age:
            return self.cycle[(at // STEP_SECONDS + self.offset) % _CYCLE_STEPS]
        return 0


def profile_of(job_name: str) -> GpuProfile:
    offset, choice = divmod(crc32(job_name[::-1].encode()), len(_USUAL_WORK))
    named = (work for part, work in _WORK_BY_NAME.items() if part in job_name)
    work = next(named, _USUAL_WORK[choice])
    return GpuProfile(_cycle(work), offset, work.start_up, _IDLE_AFTER.get(job_name, inf))


@cache
def _cycle(work: _Work) -> list[float]:
    random = Random(work.mean)
    cycle = [work.mean + random.uniform(-work.spread, work.spread) for _ in range(_CYCLE_STEPS)]
    if work.checkpoints:
        for step in range(0, _CYCLE_STEPS, 24):
            cycle[step] *= 0.6
    return [round(utilization, 2) for utilization in cycle]
