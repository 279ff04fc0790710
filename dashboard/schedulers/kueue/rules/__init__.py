"""What can be wrong in the configuration of Kueue's queues."""

from dashboard.schedulers.kueue import configuration
from dashboard.schedulers.kueue.rules import cohorts, flavors, policies, quotas, references
from dashboard.schedulers.rules import Flag, Rulebook

RULEBOOK = Rulebook(
    (*flavors.RULES, *references.RULES, *cohorts.RULES, *quotas.RULES, *policies.RULES),
    Flag("fair-sharing", "Kueue has fair sharing on; default: as its Configuration says"),
    configuration.configurations_in,
    configuration.configure,
)
