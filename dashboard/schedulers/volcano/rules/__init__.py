"""Lists the rules that find faults in the configuration of Volcano's queues."""

from dashboard.schedulers.rules import Flag, Rulebook, rules_in
from dashboard.schedulers.volcano.configuration import Policy, configs_in_manifest, lint_setup
from dashboard.schedulers.volcano.rules import holders, nodegroups, nodes, queues, quotas, stalls

_HELP = "how Volcano shares; default: as its scheduler's ConfigMap says"
_FLAG = Flag("volcano-plugin", _HELP, tuple(policy.value for policy in Policy))
RULEBOOK = Rulebook(
    rules_in(quotas, queues, nodes, nodegroups, holders, stalls),
    _FLAG,
    configs_in_manifest,
    lint_setup,
)
