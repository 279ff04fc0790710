"""Reports the stalls of Kueue as findings."""

from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import format_time, pluralize
from dashboard.domain.stalls import MAX_STORED_WORKLOADS, StallReason, lasting
from dashboard.schedulers.kueue.kinds import WORKLOAD
from dashboard.schedulers.rules import CONTROLLER_DOWN, Rule, RuleContext, controller_findings


@CONTROLLER_DOWN
def controller_down(context: RuleContext) -> Iterator[FindingRecord]:
    yield from controller_findings(context)


@Rule(
    "unready-job-blocks-admission",
    Severity.ERROR,
    "An unready job stops all admissions",
    "Only on a cluster. With `waitForPodsReady.blockAdmission`, Kueue admits nothing in any queue "
    "while a workload holds quota and its pods are not ready. Once one has been unready for two "
    f"minutes, the {MAX_STORED_WORKLOADS} that have been so the longest each get this finding.",
    "Find out why its pods do not start, or deactivate it.",
)
def unready_job_blocks_admission(context: RuleContext) -> Iterator[FindingRecord]:
    for stall in lasting(context.cluster_state.setup.stalls):
        if stall.reason != StallReason.UNREADY_WORKLOADS:
            continue
        for workload in stall.workloads:
            message = "It holds quota with unready pods, so Kueue admits nothing in any queue."
            if others := stall.workload_count - 1:
                message += f" Kueue also waits for {pluralize(others, 'other job')}."
            if workload.evicts_at:
                message += f" It is to be evicted at {format_time(workload.evicts_at)}."
            about = ObjectName(WORKLOAD.name, workload.namespace, workload.name)
            yield FindingRecord(about, ("status", "conditions"), message)


@Rule(
    "evicted-job-holds-quota",
    Severity.ERROR,
    "An evicted job keeps its quota",
    "Only on a cluster. Kueue frees an evicted workload's quota once its job has no active pod. "
    "This one still holds it 30 minutes after its pods' grace period has ended.",
    "Look for pods of the job that do not terminate. If it has none, delete its Workload.",
)
def evicted_job_holds_quota(context: RuleContext) -> Iterator[FindingRecord]:
    for stall in lasting(context.cluster_state.setup.stalls):
        if stall.reason == StallReason.STUCK_EVICTION:
            for workload in stall.workloads:
                about = ObjectName(WORKLOAD.name, workload.namespace, workload.name)
                message = "It was evicted long ago, but Kueue has not freed its quota."
                yield FindingRecord(about, ("status", "conditions"), message)
