"""Defines the rules that check the configuration of Kueue's queues."""

from dashboard.schedulers.kueue import installation
from dashboard.schedulers.kueue.parsing.configuration import configurations_in
from dashboard.schedulers.kueue.rules import (
    multikueue,
    nodes,
    policies,
    quotas,
    references,
    resources,
    stalls,
)
from dashboard.schedulers.rules import Flag, Rulebook, rules_in

RULEBOOK = Rulebook(
    rules_in(references, quotas, resources, policies, nodes, multikueue, stalls),
    Flag("fair-sharing", "Kueue has fair sharing on; default: as its Configuration says"),
    configurations_in,
    installation.lint_setup,
)
