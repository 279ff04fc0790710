"""What can be wrong in the configuration of Volcano's queues."""

from dashboard.schedulers.rules import Flag, Rulebook
from dashboard.schedulers.volcano import configuration
from dashboard.schedulers.volcano.rules import plugins, quotas, tree
from dashboard.schedulers.rules import rules_in

RULEBOOK = Rulebook(
    rules_in(quotas, tree, plugins),
    Flag(
        "volcano-plugin",
        "how Volcano shares; default: as its scheduler's ConfigMap says",
        tuple(each.value for each in configuration.Policy),
    ),
    configuration.configurations_in,
    configuration.configure,
)
