"""Reports the stalls of Volcano that no rule about its queues finds."""

from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord
from dashboard.schedulers.rules import CONTROLLER_DOWN, RuleContext, controller_findings


@CONTROLLER_DOWN
def controller_down(context: RuleContext) -> Iterator[FindingRecord]:
    yield from controller_findings(context)
