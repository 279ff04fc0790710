"""Shows a cluster's prices, and lets its admins add, end and delete them."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from dashboard.accounts import prices
from dashboard.actions.errors import ActionError, Conflict, NotAllowed
from dashboard.database import clock
from dashboard.domain.edits import BadField
from dashboard.domain.quantity import devices_first
from dashboard.models import Cluster, Price
from dashboard.models.prices import PriceList, priced_unit
from dashboard.queries.access import Access
from dashboard.queries.prices import (
    PriceState,
    closed_until,
    installation_currency,
    is_settled,
    unpriced,
    visible_prices,
)
from dashboard.views.base import get_access, page, paginate, render_page, selected_cluster

_LABELS = {
    "resource": "Resource",
    "flavor": "Flavor",
    "price": "Price",
    "currency": "Currency",
    "from": "From",
    "tz": "Time zone",
}


def price_page(request: HttpRequest) -> HttpResponse:
    return _add_price(request) if request.method == "POST" else _show_prices(request)


@page
def _show_prices(request: HttpRequest, access: Access) -> HttpResponse:
    cluster = selected_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    return _render_prices(request, cluster)


@never_cache
def _add_price(request: HttpRequest) -> HttpResponse:
    access = get_access(request)
    cluster = get_object_or_404(access.clusters(), name=_without_nul(request.POST.get("cluster")))
    form = prices.PriceForm(cluster, request.POST, is_end=request.POST.get("action") == "end")
    try:
        prices.require_admin(access, cluster)
        if form.is_valid():
            price = form.unsaved_price()
            prices.add_price(access, price, replace=form.cleaned_data["replace"])
            return _back_to_prices(request, cluster, f"Saved for {price.subject}: {price}.")
    except BadField as error:
        form.add_error(error.name, str(error))
    except ActionError as error:
        return _render_prices(request, cluster, form, error.status, str(error))
    return _render_prices(request, cluster, form, 400)


@require_POST
@never_cache
def delete_price(request: HttpRequest, id: int) -> HttpResponse:
    access = get_access(request)
    price = get_object_or_404(access.prices(), pk=id)
    try:
        prices.delete_price(access, price)
    except Conflict as error:
        return _back_to_prices(request, price.cluster, str(error), messages.ERROR)
    except NotAllowed as error:
        return _render_prices(request, price.cluster, None, error.status, str(error))
    return _back_to_prices(request, price.cluster, f"Deleted for {price.subject}: {price}.")


def _without_nul(text: str | None) -> str:
    return (text or "").replace("\x00", "")


def _back_to_prices(
    request: HttpRequest, cluster: Cluster, message: str, level: int = messages.SUCCESS
) -> HttpResponse:
    messages.add_message(request, level, message)
    return redirect(reverse("prices", query={"cluster": cluster.name}))


def _render_prices(
    request: HttpRequest,
    cluster: Cluster,
    form: prices.PriceForm | None = None,
    status: int = 200,
    error: str = "",
) -> HttpResponse:
    access, now = get_access(request), clock.now()
    rows: list[Any] = list(visible_prices(access).filter(cluster=cluster))  # They have a `state`.
    rows.sort(key=lambda price: (devices_first(price.resource), price.flavor))
    price_list = PriceList(rows)
    closed = closed_until((price for price in rows if is_settled(price, now)), now)
    may_act = access.may_act(cluster)
    # Each line has a price, the row that follows it, and whether to offer to delete it.
    lines: dict[str, list[tuple[Price, Price | None, bool]]] = {state: [] for state in PriceState}
    successors = dict(price_list.spans())
    for price in rows:
        is_open = price.starts_at >= closed or not is_settled(price, now)
        lines[price.state].append((price, successors[price], may_act and is_open))
    past = sorted(lines[PriceState.PAST], key=lambda line: line[0].starts_at, reverse=True)
    schedulers = (installation.adapter for installation in cluster.installations)
    has_flavors = any(scheduler.flavor_matcher for scheduler in schedulers)
    context: dict[str, Any] = {
        "cluster": cluster,
        "has_flavors": has_flavors or any(price.flavor for price in rows),
        "error": error,
        "may_act": may_act,
        "in_force": lines[PriceState.IN_FORCE],
        "upcoming": sorted(lines[PriceState.UPCOMING], key=lambda line: line[0].starts_at),
        "page": paginate(request, past),
        "unpriced": [
            (flavor, resource, priced_unit(resource))
            for flavor, resource in unpriced(access, cluster, price_list)
        ],
    }
    if may_act:
        form = form or prices.PriceForm(cluster, initial=_first_values(request, rows))
        inputs = [field for field in _inputs(form) if has_flavors or field.name != "flavor"]
        context |= {"form": form, "inputs": inputs}
    return render_page(request, "prices/page.html", [cluster], context, status, is_cacheable=False)


def _first_values(request: HttpRequest, rows: list[Price]) -> dict[str, Any]:
    """Start the form with today in the last price's zone, and with what a link has chosen."""
    last = max(rows, key=lambda price: price.entered_at, default=Price(time_zone="UTC"))
    return {
        "currency": installation_currency(),
        "from": clock.now().astimezone(last.zone).date(),
        "tz": last.time_zone,
        **{name: request.GET.get(name) for name in ("flavor", "resource")},
    }


def _inputs(form: prices.PriceForm) -> list[Any]:
    """Return the fields that stand in a row, with the page's labels and placeholders."""
    for name, label in _LABELS.items():
        form[name].label, form[name].help_text = label, ""
    form.fields["price"].widget.attrs |= {"inputmode": "decimal", "placeholder": "1.50"}
    form.fields["currency"].widget.attrs |= {"placeholder": "USD"}
    form.fields["tz"].widget.attrs |= {"placeholder": "UTC"}
    return [form[name] for name in _LABELS]
