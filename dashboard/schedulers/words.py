"""Defines what pages call things. Code and API use Kueue's words; a page uses its scheduler's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dashboard.domain.pending_queues import UNCONFIRMED


class Term(NamedTuple):
    title: str
    hint: str = ""


@dataclass(frozen=True)
class Words:
    levels: Mapping[str, str]
    workload: str
    states: Mapping[str, Term]  # This has each workload state that is counted.
    quota_columns: Mapping[str, Term]  # The columns of a quota table, by the field of `QuotaRow`.
    legend: Mapping[str, str]  # These are the kinds of row in the cascade, by their icon.
    list_columns: Mapping[str, str]  # These title the queue columns of the workload list.
    holding: str  # This heads the workloads that are reserved or admitted.
    object: str  # This is the kind that is queued, such as Workload.
    first_steps: str  # A cluster with no queues shows this.
    no_queues_of_yours: str
    why_counts_differ: str  # This says why a queue's status may disagree with its workloads.
    details: Mapping[str, str]  # This has each label of `WorkloadProgress.detail`.
    causes: Mapping[str, str]  # This titles each pending cause, in the order of precedence.
    orders: Mapping[str, str]  # This explains each label of `QueueOrder.rule`.
    evictions: Mapping[str, str]  # This titles each reason for an eviction.
    # The rest is optional.
    preemption: str = ""  # The eviction reason that means a preemption, if there is one.
    job_kinds: Mapping[tuple[str, str], str] = field(default_factory=dict)  # By group and kind.
    broken_tree: str = ""  # What comes of a cycle, a missing parent, or a workload in a cohort.

    def cause(self, label: str) -> str:
        return self.causes.get(label, "Being checked" if label == UNCONFIRMED else "Cause unknown")

    def state(self, state: str) -> str:
        return self.states[state].title if state in self.states else state.capitalize()
