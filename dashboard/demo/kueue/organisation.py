"""Defines the teams and cohorts that share the simulated cluster."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from statistics import fmean

from dashboard.demo.objects import GIB, GPU
from dashboard.domain.queues import Quota

ACCELERATORS = {
    "h100": "nvidia-h100-80gb",
    "a100": "nvidia-a100-80gb",
    "l4": "nvidia-l4",
    "t4": "nvidia-t4",
}
CPU_FLAVORS = ("on-demand", "spot")
PRIORITIES = {"batch": 100, "standard": 1000, "urgent": 10_000}
CHECK = "node-provisioning"
CORES_PER_UNIT = 8  # A unit is a GPU, or for a team with none, a pod.


@dataclass(frozen=True)
class Share:
    """Holds the quota of a cohort or a team."""

    gpus: dict[str, int] = field(default_factory=dict)
    cores: dict[str, int] = field(default_factory=dict)
    gpu_borrowing_limit: int | None = None
    gpu_lending_limit: int | None = None
    relay_gpus: dict[str, int] = field(default_factory=dict)  # No other job asks for these.

    def quotas(self) -> list[Quota]:
        limits = self.gpu_borrowing_limit, self.gpu_lending_limit
        borrowing, lending = (None if limit is None else Decimal(limit) for limit in limits)
        gpus = self.gpus | self.relay_gpus
        quotas = [Quota(flavor, GPU, Decimal(gpus[flavor]), borrowing, lending) for flavor in gpus]
        for flavor, cores in self.cores.items():
            quotas.append(Quota(flavor, "cpu", Decimal(cores)))
            quotas.append(Quota(flavor, "memory", Decimal(cores * 8 * GIB)))
        return quotas


@dataclass(frozen=True)
class Team:
    """Describes a namespace, which has a cluster queue of the same name."""

    name: str
    cohort: str
    share: Share
    local_queues: tuple[str, ...]
    jobs: tuple[str, ...]  # The names that its jobs begin with.
    sizes: tuple[int, ...]  # GPUs; for a team with none, pods.
    appetite: float  # What it asks for on average, as a multiple of its quota.
    hours: float = 5  # The mean run time of its jobs.
    job_kind: str = "Job"
    reclaims: bool = True
    is_checked: bool = False  # Its jobs must pass an admission check.
    is_strict: bool = False
    weight: int = 1  # Fair sharing is off, so any other is a finding.
    is_in_git: bool = False  # Argo CD manages its cluster queue.
    missing_flavor: str = ""  # It was put into the spec some hours ago, and broke the queue.

    @cached_property
    def jobs_per_hour(self) -> float:
        units = sum(self.share.gpus.values()) or sum(self.share.cores.values()) / CORES_PER_UNIT
        return self.appetite * units / (fmean(self.sizes) * self.hours)


def _share(cores: int, borrow: int | None = None, lend: int | None = None, **gpus: int) -> Share:
    return Share(gpus, {"on-demand": cores}, borrow, lend)


COHORTS = {
    "company": ("", Share({"a100": 8})),
    "research": ("company", Share()),
    "language": ("research", Share()),
    "product": ("company", Share({"a100": 0}, gpu_borrowing_limit=8)),
}

TEAMS = (
    Team(
        "pretraining",
        "language",
        _share(1024, h100=64),
        ("runs", "ablations"),
        ("lm-7b", "lm-30b", "moe-ablation", "tokenizer-sweep"),
        (8, 16, 16, 32),
        1.3,
        hours=8,
        job_kind="JobSet",
        is_checked=True,
        weight=2,
    ),
    Team(
        "alignment",
        "language",
        _share(512, h100=24),
        ("training",),
        ("reward-model", "sft", "preference-tuning"),
        (4, 8, 8),
        0.8,
        job_kind="PyTorchJob",
    ),
    Team(
        "evals",
        "language",
        _share(256, h100=24),
        ("nightly",),
        ("benchmark", "regression-suite", "long-context"),
        (1, 2, 4),
        0.3,
        hours=4,
        reclaims=False,
    ),
    Team(
        "vision",
        "research",
        _share(512, borrow=16, a100=24, l4=8),
        ("training", "notebooks"),
        ("segmentation", "detector", "video-encoder", "distill"),
        (2, 4, 4, 8),
        1.6,
        job_kind="PyTorchJob",
    ),
    Team(
        "speech",
        "research",
        Share({"a100": 16}, {"on-demand": 256}, relay_gpus={"t4": 16}),
        ("training",),
        ("asr", "diarization", "vocoder"),
        (2, 4, 8),
        0.5,
    ),
    Team(
        "robotics",
        "research",
        _share(384, a100=16),
        ("simulation",),
        ("grasp-policy", "sim-rollouts", "locomotion"),
        (2, 4, 8),
        1.3,
        job_kind="RayJob",
        is_strict=True,
    ),
    Team(
        "search",
        "product",
        _share(320, lend=8, a100=16, l4=8),
        ("ranking", "embeddings"),
        ("ranker", "embed-corpus", "query-rewrite"),
        (1, 2, 4),
        0.7,
        is_in_git=True,
    ),
    Team(
        "ads",
        "product",
        _share(256, a100=16),
        ("models",),
        ("click-model", "bid-forecast"),
        (2, 4),
        0.55,
    ),
    Team(
        "recommendations",
        "product",
        _share(256, l4=16),
        ("training",),
        ("two-tower", "sequence-model", "backfill"),
        (1, 2, 4),
        1.3,
        hours=4,
    ),
    Team(
        "etl",
        "data",
        Share(cores={"on-demand": 384, "spot": 256}),
        ("hourly", "backfills"),
        ("compact-events", "dedupe-crawl", "feature-export"),
        (4, 8, 16),
        1.3,
        hours=4,
        job_kind="RayJob",
    ),
    Team(
        "analytics",
        "data",
        Share(cores={"on-demand": 256, "spot": 128}),
        ("reports",),
        ("cohort-report", "funnel", "forecast"),
        (2, 4, 8),
        0.35,
        hours=4,
    ),
    Team(
        "genomics",
        "",
        _share(128, a100=8),
        ("folding",),
        ("fold-proteins", "variant-calling"),
        (1, 2, 4),
        0.8,
        missing_flavor="b200",
    ),
)
