"""Makes the link from each row of a report to the list of the runs that it counts."""

from collections.abc import Sequence
from urllib.parse import urlencode

from dashboard.domain.history.series import from_epoch
from dashboard.domain.quantity import is_gpu
from dashboard.queries.reports.base import ALL_SCHEDULERS, Grouping, ReportPeriod, Split
from dashboard.queries.reports.costs import CostRow
from dashboard.queries.reports.outcomes import OutcomeRow
from dashboard.queries.reports.usage import ALL_FLAVORS
from dashboard.queries.reports.usage_rows import UsageRow
from dashboard.queries.reports.waits import WaitRow

ReportRow = UsageRow | CostRow | WaitRow | OutcomeRow
_Filters = list[tuple[str, str]]
_TABLES_OF_GROUPS = ("results", "costs")  # The rows of all other tables add up every group.
_OF_OUTCOMES = [("show", "outcomes"), ("ordering", "-ended_at")]


class RunLinks:
    """Makes the links of one report. They name its exact times, so they do not move on."""

    def __init__(self, periods: Sequence[ReportPeriod], list_url: str) -> None:
        first, *others = periods
        self._question, self._is_alone = first.question, first.is_alone
        start = min(period.kept_start for period in periods)
        end = max(period.end for period in periods)
        shared = {} if others else {"cluster": first.cluster.name}
        shared |= {"from": _timestamp(start), "to": _timestamp(end), "tz": self._question.zone.key}
        self._shared = f"{list_url}?{urlencode(shared, safe=':/')}"

    def to(self, row: ReportRow, table: str = "results") -> str | None:
        """Return the link of a row, in the table that has this name in the API.

        Return None for the row that has only the quota and the use of no namespace."""
        filters = self._of_group(row.group) if table in _TABLES_OF_GROUPS else []
        if filters is None:
            return None
        if row.scheduler != ALL_SCHEDULERS:
            filters.append(("scheduler", row.scheduler))
        if isinstance(row, UsageRow | CostRow):
            filters += self._of_usage(row)
        else:
            filters += self._of_waits(row, table) if isinstance(row, WaitRow) else _OF_OUTCOMES
            if not self._is_alone:
                filters.append(("copies", "false"))
        return f"{self._shared}&{urlencode(filters, safe=':/')}"

    def _of_group(self, group: str) -> _Filters | None:
        grouping, label = self._question.grouping, self._question.label
        if grouping == Grouping.LABEL:
            return [("label", f"{label}={group}" if group else f"!{label}")]
        if grouping in (Grouping.NAMESPACE, Grouping.LOCAL_QUEUE):
            namespace, _, local_queue = group.partition("/")
            if not namespace:
                return None
            if grouping == Grouping.LOCAL_QUEUE:
                return [("namespace", namespace), _equal_to("local_queue", local_queue)]
        return [_equal_to(grouping.name.lower(), group)]

    def _of_usage(self, row: UsageRow | CostRow) -> _Filters:
        filters = [("show", "usage")]
        resource = row.resource if isinstance(row, UsageRow) else self._question.resource
        if resource:
            filters.append(("resource", resource))
        if isinstance(row, UsageRow) and row.flavor != ALL_FLAVORS:
            filters.append(_equal_to("flavor", row.flavor or ""))
        if is_gpu(resource) or not resource:
            filters.append(("ordering", "-gpu_hours"))
        return filters

    def _of_waits(self, row: WaitRow, table: str) -> _Filters:
        filters = [("show", "waits"), ("ordering", "-wait_seconds")]
        is_split = table == "results" and self._question.split in (Split.BOTH, Split.PRIORITY)
        if is_split or table == "by_priority":
            filters.append(_equal_to("priority", "" if row.priority is None else str(row.priority)))
        if row.size is not None:
            filters.append(("size", str(row.size)))
        return filters


def _equal_to(name: str, value: str) -> tuple[str, str]:
    return (name, value) if value else ("without", name)


def _timestamp(second: int) -> str:
    return f"{from_epoch(second):%Y-%m-%dT%H:%M:%SZ}"
