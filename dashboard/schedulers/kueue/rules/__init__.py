"""What can be wrong in the configuration of Kueue's queues."""

from dashboard.schedulers.kueue import configuration
from dashboard.schedulers.kueue.rules import cohorts, flavors, policies, quotas, references
from dashboard.schedulers.rules import Flag, Rulebook, rules_in

RULEBOOK = Rulebook(
    rules_in(flavors, references, cohorts, quotas, policies),
    Flag("fair-sharing", "Kueue has fair sharing on; default: as its Configuration says"),
    configuration.configurations_in,
    configuration.configure,
)
