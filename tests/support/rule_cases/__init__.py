"""Gives for each rule objects on which it fires, and the nearest on which it must not."""

from tests.support.rule_cases import (
    kueue_references,
    kueue_settings,
    nodegroups,
    nodes,
    resources,
    stalls,
    volcano,
)

CASES = [
    *kueue_references.CASES,
    *kueue_settings.CASES,
    *volcano.CASES,
    *stalls.CASES,
    *nodegroups.CASES,
    *nodes.CASES,
    *resources.CASES,
]
