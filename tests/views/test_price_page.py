"""Tests the page of prices and its forms."""

from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.models import Price
from tests.support import builders as b
from tests.support.pages import text
from tests.support.prices import stored_price

PAGE = "/reports/prices/"
FORM = {"cluster": "prod", "resource": "cpu", "currency": "EUR", "from": "2026-02-01"}

pytestmark = pytest.mark.usefixtures("two_teams")


def submit(client, **fields):
    return client.post(PAGE, FORM | fields, follow=True)


def test_it_lists_prices_by_their_time_and_what_has_none(viewer, member):
    stored_price("cpu", "0.03", "2020-01-01", "default")
    stored_price("cpu", "0.04", "2021-01-01", "default")
    stored_price(b.GPU, "2", "2099-01-01", "secret-flavor")

    shown = text(viewer.get(PAGE))

    in_order = [
        *("In force", "0.04 USD per core-hour", "To come", "2.00 USD per GPU-hour"),
        *("Without a price 1", f"{b.GPU} secret-flavor GPU-hour", "Past", "0.03 USD"),
    ]
    assert sorted(in_order, key=shown.index) == in_order
    assert ("Set a price" in shown, "Delete" in shown) == (False, False)
    assert "0.04 USD" in text(member.get(PAGE))
    assert "secret" not in member.get(PAGE).text


def test_an_admin_sets_corrects_ends_and_deletes_a_price(admin):
    assert "Saved for cpu on any flavor: 0.50 EUR per core-hour" in text(submit(admin, price=".5"))
    assert "the-admin has already entered 0.50 EUR" in text(submit(admin, price="0.05"))
    submit(admin, price="0.05", replace="on")
    assert "The price ends" in text(submit(admin, action="end", **{"from": "2026-03-01"}))

    price, end = Price.objects.order_by("starts_at")
    assert (str(price.amount), end.amount) == ("0.05", None)
    assert "Deleted for cpu" in text(admin.post(f"{PAGE}{end.pk}/delete/", follow=True))
    assert list(Price.objects.all()) == [price]


@pytest.mark.parametrize("typed", ["1,50", ""])
def test_a_bad_price_is_explained_and_what_was_typed_stays(admin, typed):
    answer = submit(admin, price=typed)

    assert (answer.status_code, Price.objects.count()) == (400, 0)
    assert "Write a number such as 1.50" in text(answer)
    assert 'value="2026-02-01"' in answer.text


def test_a_price_of_a_closed_period_has_no_button_and_cannot_be_deleted(admin):
    url = f"{PAGE}{stored_price('cpu', '1').pk}/delete/"
    assert url in admin.get(PAGE).text

    Price.objects.update(entered_at=timezone.now() - timedelta(days=1))

    assert url not in admin.get(PAGE).text
    assert "would change the cost of a day that has ended" in text(admin.post(url, follow=True))
    assert Price.objects.exists()


def test_a_viewer_can_use_neither_form(viewer):
    price = stored_price("cpu", "1")

    answers = submit(viewer, price="2"), viewer.post(f"{PAGE}{price.pk}/delete/")

    assert [answer.status_code for answer in answers] == [403, 403]
    assert list(Price.objects.all()) == [price]
