"""Adds and deletes prices. That changes nothing in a cluster, so it also works with actions off."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db import connection, transaction

from dashboard.accounts.audit import AccessEvent, record_access_change
from dashboard.actions.errors import Conflict, Gone, NotAllowed
from dashboard.database import clock
from dashboard.domain.edits import BadField
from dashboard.domain.quantity import join_all, join_few
from dashboard.models import Cluster, Price
from dashboard.models.data_versions import renew_data_version
from dashboard.models.prices import ANY_FLAVOR, PriceList, priced_unit
from dashboard.queries.access import Access
from dashboard.queries.prices import (
    closed_until,
    installation_currency,
    is_settled,
    priceable_names,
)
from dashboard.queries.times import Parameters

# Together these make 15 digits, which a JSON number keeps exactly.
MAX_PRICE = 1_000_000
MAX_DECIMALS = 9
MAX_YEARS_AWAY = 20
MAX_PRICES = 5_000  # Of one cluster. Every report reads them all.
MAX_TEXT_LENGTH = 600

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_BAD_DATE = "Write a date such as 2026-03-01."


class ClosedPeriod(Conflict):
    code = "closed-period"


class PriceForm(Parameters):
    """Reads a price, or the end of one, for the page and for the API."""

    flavor = forms.ChoiceField(required=False)
    resource = forms.ChoiceField()
    price = forms.CharField(required=False, max_length=40)
    currency = forms.CharField(required=False, max_length=40)
    replace = forms.BooleanField(required=False)

    def __init__(self, cluster: Cluster, *arguments: Any, is_end: bool = False, **options: Any):
        super().__init__(*arguments, **options)
        self.cluster, self.is_end = cluster, is_end
        flavors, resources = priceable_names(cluster)
        flavor_titles = {ANY_FLAVOR: "Any flavor"} | {name: name for name in flavors}
        self._offer("flavor", flavor_titles)
        self._offer("resource", {name: f"{name}, per {priced_unit(name)}" for name in resources})
        self.fields["from"] = forms.DateField(
            input_formats=["%Y-%m-%d"],
            widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"),
            error_messages={"invalid": _BAD_DATE, "required": _BAD_DATE},
        )

    def _offer(self, name: str, titles: dict[str, str]) -> None:
        field: Any = self.fields[name]
        field.choices = list(titles.items())
        known = join_few(filter(None, titles), 10) or "none"
        # Django fills in this message with the % operator.
        message = f"{self.cluster} has no such {name}. It has {known}.".replace("%", "%%")
        field.error_messages = field.error_messages | {"invalid_choice": message}

    def clean_price(self) -> Decimal | None:
        if self.is_end:
            return None
        if not _NUMBER.fullmatch(text := self.cleaned_data["price"]):
            raise forms.ValidationError("Write a number such as 1.50, with no comma or currency.")
        amount = Decimal(text)
        if not 0 <= amount < MAX_PRICE:
            raise forms.ValidationError(f"A price is at least 0, and less than {MAX_PRICE:,}.")
        if amount != round(amount, MAX_DECIMALS):
            raise forms.ValidationError(f"A price has at most {MAX_DECIMALS} decimals.")
        return Decimal(f"{abs(amount).normalize():f}")  # Neither -0 nor 1E+2 is stored as such.

    def clean_currency(self) -> str:
        code: str = self.cleaned_data["currency"]
        if not re.fullmatch("([A-Za-z]{3})?", code):
            raise forms.ValidationError("Write a code of three letters, such as USD or EUR.")
        return code.upper()

    def clean_from(self) -> date:
        day: date = self.cleaned_data["from"]
        if abs(day.year - self.now.year) > MAX_YEARS_AWAY:
            raise forms.ValidationError(f"That is more than {MAX_YEARS_AWAY} years from now.")
        return day

    def unsaved_price(self) -> Price:
        """Return the row that was asked for, or raise BadParameters."""
        values = self.read()
        return Price(
            cluster=self.cluster,
            flavor=values["flavor"],
            resource=values["resource"],
            amount=values["price"],
            currency=values["currency"],
            starts_at=datetime.combine(values["from"], time(), values["tz"]).astimezone(UTC),
            time_zone=values["tz"].key,
        )


def require_admin(access: Access, cluster: Cluster) -> None:
    if not access.may_act(cluster):
        raise NotAllowed(f"Only an admin of {cluster} may change its prices.")


def add_price(access: Access, price: Price, *, replace: bool = False) -> None:
    """Store a price or an end. With `replace`, it corrects the one of the same date."""
    require_admin(access, price.cluster)
    with _changing_prices(price.cluster) as stored:
        price.entered_at, price.entered_by = clock.now(), access.user.get_username()
        replaced = [row for row in stored if _begin_together(row, price)]
        others = [row for row in stored if row not in replaced]
        for changed in price, *replaced:
            _require_open_period(changed, stored, [*others, price], price.entered_at)
        if replaced and not replace:
            raise Conflict(
                f"{replaced[0].entered_by} has already entered {replaced[0]} for {price.subject}. "
                "To correct that, choose to replace it."
            )
        if len(others) >= MAX_PRICES:
            raise Conflict(f"A cluster can have at most {MAX_PRICES:,} prices.")
        if price.amount is None:
            _require_price_to_end(price, PriceList(others))
        price.currency = price.currency or installation_currency()
        Price.objects.filter(pk__in=[row.pk for row in replaced]).delete()
        _require_one_currency(price.currency)
        price.save()
        event = AccessEvent.CORRECTED if replaced else AccessEvent.CREATED
        detail = f"{price}, in place of {join_all(map(str, replaced))}" if replaced else str(price)
        _record(access, event, price, detail)


def delete_price(access: Access, price: Price) -> None:
    """Delete a price or an end, so that the one before it holds on."""
    require_admin(access, price.cluster)
    with _changing_prices(price.cluster) as stored:
        if price not in stored:
            raise Gone("That price has been deleted or replaced meanwhile.")
        others = [row for row in stored if row != price]
        _require_open_period(price, stored, others, clock.now())
        _record(access, AccessEvent.DELETED, price, str(price))
        price.delete()


@contextmanager
def _changing_prices(cluster: Cluster) -> Iterator[list[Price]]:
    """Yield the cluster's prices, and keep other admins waiting until the change is committed."""
    with transaction.atomic():
        # All clusters share the currency, so the whole table is locked. Readers do not wait for
        # this lock. SQLite's transaction keeps other writers out by itself.
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute(f"LOCK TABLE {Price._meta.db_table} IN SHARE ROW EXCLUSIVE MODE")
        if not Cluster.objects.filter(pk=cluster.pk).exists():
            raise Gone(f"{cluster} has been forgotten meanwhile.")
        yield list(Price.objects.filter(cluster=cluster))
    # Inside the transaction this could deadlock with a load, which locks the cluster's row first.
    renew_data_version(cluster)


def _begin_together(first: Price, second: Price) -> bool:
    """Tell whether two prices of one flavor and resource begin on one date, or at one moment."""
    is_together = first.start_date == second.start_date or first.starts_at == second.starts_at
    return is_together and (first.flavor, first.resource) == (second.flavor, second.resource)


def _require_open_period(
    changed: Price, before: list[Price], after: list[Price], now: datetime
) -> None:
    """Refuse a change that reaches into a day that has ended and has a settled price in force.

    The prices after the change count too, since deleting a row lets the one before it hold on."""
    spans = [*PriceList(before).spans(), *PriceList(after).spans()]
    settled = [span for span in spans if is_settled(span.price, now)]
    closed = closed_until([changed, *(span.price for span in settled)], now)
    next_starts = (span.ends_at for span in spans if span.price == changed)
    reach = min([closed, *filter(None, next_starts)])
    billed = [
        (span.price.starts_at, min(closed, span.ends_at or closed))
        for span in settled
        if span.price.amount is not None and span.price.starts_at < closed
    ]
    if any(max(start, changed.starts_at) < min(end, reach) for start, end in billed):
        last_moment = max(end for _, end in billed) - timedelta.resolution
        earliest = last_moment.astimezone(changed.zone).date() + timedelta(days=1)
        raise ClosedPeriod(
            "That would change the cost of a day that has ended. The earliest date from which "
            f"prices can change is {earliest} ({changed.time_zone})."
        )


def _require_price_to_end(end: Price, others: PriceList) -> None:
    ended = others.in_force(end.flavor, end.resource, end.start_second)
    if ended is None or ended.flavor != end.flavor:
        raise BadField("from", f"There is no price of {end.subject} to end on {end.start_date}.")


def _require_one_currency(currency: str) -> None:
    if not currency:
        raise BadField("currency", "The first price needs a currency, such as USD or EUR.")
    if (other := installation_currency()) not in ("", currency):
        raise BadField("currency", f"There are prices in {other}, and all must have one currency.")


def _record(access: Access, event: AccessEvent, price: Price, detail: str) -> None:
    who, cluster = access.user.get_username(), price.cluster.name
    record_access_change(who, event, price, f"{detail}, on {cluster}", cluster)
