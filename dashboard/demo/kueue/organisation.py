"""Defines the teams and cohorts that share the simulated cluster."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from dashboard.demo.kueue.nodes import FLAVOR_WITH_TOPOLOGY
from dashboard.demo.objects import GIB, GPU
from dashboard.domain.queues import Quota

PRIORITIES = {"batch": 100, "standard": 1000, "urgent": 10_000}
CHECK = "node-provisioning"
CORES_PER_UNIT = 8  # A unit is a GPU, or for a team with none, this many cores.


@dataclass(frozen=True)
class Share:
    """Holds the quota of a cohort or a team."""

    gpus: dict[str, int] = field(default_factory=dict)
    cores: dict[str, int] = field(default_factory=dict)
    gpu_borrowing_limit: int | None = None
    gpu_lending_limit: int | None = None
    relay_gpus: dict[str, int] = field(default_factory=dict)  # No other job asks for these.
    showcase_gpus: dict[str, int] = field(default_factory=dict)  # No random job asks for these.

    def quotas(self) -> list[Quota]:
        limits = self.gpu_borrowing_limit, self.gpu_lending_limit
        borrowing, lending = (None if limit is None else Decimal(limit) for limit in limits)
        gpus = self.gpus | self.relay_gpus | self.showcase_gpus
        quotas = [Quota(flavor, GPU, Decimal(gpus[flavor]), borrowing, lending) for flavor in gpus]
        for flavor, cores in self.cores.items():
            quotas.append(Quota(flavor, "cpu", Decimal(cores)))
            quotas.append(Quota(flavor, "memory", Decimal(cores * 8 * GIB)))
        return quotas


class JobMix(NamedTuple):
    """Describes the jobs that a team submits."""

    sizes: tuple[int, ...]  # In units.
    appetite: float  # What the team asks for on average, as a multiple of its quota.
    hours: float = 5  # The mean run time.
    kind: str = "Job"


@dataclass(frozen=True)
class Team:
    """Describes a namespace, which has a cluster queue of the same name."""

    name: str
    cohort: str
    share: Share
    local_queues: tuple[str, ...]
    reclaims: bool = True
    is_checked: bool = False  # Its jobs must pass an admission check.
    is_strict: bool = False
    weight: int = 1  # Fair sharing is off, so any other is a finding.
    is_in_git: bool = False  # Argo CD manages its cluster queue.
    missing_flavor: str = ""  # It was put into the spec some hours ago, and broke the queue.

    @property
    def jobs(self) -> JobMix:
        return _JOB_MIXES[self.name]

    @property
    def has_topology(self) -> bool:
        return FLAVOR_WITH_TOPOLOGY in self.share.gpus

    @cached_property
    def jobs_per_hour(self) -> float:
        units = sum(self.share.gpus.values()) or sum(self.share.cores.values()) / CORES_PER_UNIT
        return self.jobs.appetite * units / (fmean(self.jobs.sizes) * self.jobs.hours)


def _share(cores: int, lend: int | None = None, **gpus: int) -> Share:
    return Share(gpus, {"on-demand": cores}, gpu_lending_limit=lend)


COHORTS = {
    "company": ("", Share({"a100": 8})),
    "research": ("company", Share()),
    "language": ("research", Share()),
    "product": ("company", Share({"a100": 0}, gpu_borrowing_limit=8)),
}

_LLM_SHARE = _share(1024, h100=64)
_SEARCH_SHARE = _share(320, lend=8, a100=16, l4=8)
_VISION_SHARE = Share({"a100": 24}, {"on-demand": 512}, 16, showcase_gpus={"l4": 16, "l40s": 6})
_SPEECH_SHARE = Share({"a100": 16}, {"on-demand": 256}, relay_gpus={"t4": 16})
TEAMS = (
    Team("pretraining", "language", _LLM_SHARE, ("runs", "ablations"), is_checked=True, weight=2),
    Team("alignment", "language", _share(512, h100=24), ("training",)),
    Team("evals", "language", _share(256, h100=24), ("nightly",), reclaims=False),
    Team("vision", "research", _VISION_SHARE, ("training", "notebooks")),
    Team("speech", "research", _SPEECH_SHARE, ("training",)),
    Team("robotics", "research", _share(384, a100=16), ("simulation",), is_strict=True),
    Team("search", "product", _SEARCH_SHARE, ("ranking", "embeddings"), is_in_git=True),
    Team("ads", "product", _share(256, a100=16), ("models",)),
    Team("recommendations", "product", _share(256, l4=16), ("training",)),
    Team("etl", "data", Share(cores={"on-demand": 384, "spot": 256}), ("hourly", "backfills")),
    Team("analytics", "data", Share(cores={"on-demand": 256, "spot": 128}), ("reports",)),
    Team("reasoning", "", Share({"blackwell": 64}, {"blackwell": 1024}), ("training",)),
    Team("genomics", "", _share(128, a100=8), ("folding",), missing_flavor="b200"),
)
_JOB_MIXES = {
    "pretraining": JobMix((8, 16, 16, 32), appetite=1.3, hours=8, kind="JobSet"),
    "alignment": JobMix((4, 8, 8), appetite=0.8, kind="PyTorchJob"),
    "evals": JobMix((1, 2, 4), appetite=0.3, hours=4),
    "vision": JobMix((2, 4, 4, 8), appetite=1.6, kind="PyTorchJob"),
    "speech": JobMix((2, 4, 8), appetite=0.5),
    "robotics": JobMix((2, 4, 8), appetite=1.3, kind="RayJob"),
    "search": JobMix((1, 2, 4), appetite=0.7),
    "ads": JobMix((2, 4), appetite=0.55),
    "recommendations": JobMix((1, 2, 4), appetite=1.3, hours=4),
    "etl": JobMix((4, 8, 16), appetite=1.3, hours=4, kind="RayJob"),
    "analytics": JobMix((2, 4, 8), appetite=0.35, hours=4),
    "reasoning": JobMix((1, 2), appetite=0.05, kind="JobSet"),
    "genomics": JobMix((1, 2, 4), appetite=0.8),
}
JOB_NAMES = {  # The names of each team's jobs begin with these.
    "pretraining": ("lm-7b", "lm-30b", "moe-ablation", "tokenizer-sweep"),
    "alignment": ("reward-model", "sft", "preference-tuning"),
    "evals": ("benchmark", "regression-suite", "long-context"),
    "vision": ("segmentation", "detector", "video-encoder", "distill"),
    "speech": ("asr", "diarization", "vocoder"),
    "robotics": ("grasp-policy", "sim-rollouts", "locomotion"),
    "search": ("ranker", "embed-corpus", "query-rewrite"),
    "ads": ("click-model", "bid-forecast"),
    "recommendations": ("two-tower", "sequence-model", "backfill"),
    "etl": ("compact-events", "dedupe-crawl", "feature-export"),
    "analytics": ("cohort-report", "funnel", "forecast"),
    "reasoning": ("verifier", "proof-search", "rollouts"),
    "genomics": ("fold-proteins", "variant-calling"),
}
