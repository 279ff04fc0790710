"""What pages call things. Code and API use Kueue's words; a page uses its scheduler's."""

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
    states: Mapping[str, Term]  # For each workload state that is counted.
    quota_columns: Mapping[str, Term]  # The columns of a quota table, by the field of `QuotaRow`.
    legend: Mapping[str, str]  # These are the kinds of row in the cascade, by their icon.
    list_columns: Mapping[str, str]  # These title the queue columns of the workload list.
    holding: str  # Heads the workloads that are reserved or admitted.
    object: str  # The kind that stands in the queue.
    first_steps: str  # For a cluster with no queues.
    no_queues_of_yours: str
    why_counts_differ: str  # Between its own status and its workloads.
    details: Mapping[str, str]  # For each label of `Progress.detail`.
    causes: Mapping[str, str]  # Each label in a few plain words, in the order of precedence.
    orders: Mapping[str, str]  # For each label of `Order.rule`.
    evictions: Mapping[str, str] = field(default_factory=dict)
    preemption: str = ""  # The reason of such an eviction, if it can be told from others.
    job_kinds: Mapping[tuple[str, str], str] = field(default_factory=dict)  # By group and kind.
    broken_tree: str = ""  # What comes of a cycle, a missing parent, or a workload in a cohort.

    def cause(self, label: str) -> str:
        return self.causes.get(label) or (
            "Being checked" if label == UNCONFIRMED else "Cause unknown"
        )

    def state(self, state: str) -> str:
        return self.states[state].title if state in self.states else state.capitalize()
