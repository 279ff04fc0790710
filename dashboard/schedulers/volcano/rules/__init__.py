"""What can be wrong in the configuration of Volcano's queues."""

from dashboard.schedulers.rules import Flag, Rulebook, rules_in
from dashboard.schedulers.volcano import configuration
from dashboard.schedulers.volcano.rules import plugins, quotas, tree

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
