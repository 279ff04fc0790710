"""Adds up each group's cost over all its flavors and resources, which is what a bill needs."""

from dataclasses import dataclass, field
from decimal import Decimal

from dashboard.domain.nodes import PODS
from dashboard.domain.quantity import ZERO, devices_first
from dashboard.queries.reports.usage_sums import RowSums


@dataclass
class CostRow:
    scheduler: str
    group: str
    currency: str
    is_partial: bool = False  # Some of the group's use is unknown.
    is_estimated: bool = False
    _cost: Decimal = ZERO
    _has_priced_use: bool = False
    _unpriced: set[str] = field(default_factory=set)

    def add(self, resource: str, sums: RowSums) -> None:
        self._cost += sums.cost
        self._has_priced_use |= bool(sums.priced)
        self.is_partial |= bool(sums.use_unknown)
        self.is_estimated |= bool(sums.estimated)
        # Volcano counts pods as a resource, which nobody should have to price at 0.
        if sums.priced < sums.used and resource != PODS:
            self._unpriced.add(resource)

    @property
    def cost(self) -> Decimal | None:
        return None if self.is_cost_partial and not self._has_priced_use else self._cost

    @property
    def is_cost_partial(self) -> bool:
        return self.is_partial or bool(self._unpriced)

    @property
    def unpriced_resources(self) -> list[str]:
        return sorted(self._unpriced, key=devices_first)
