"""Tests adding, ending and deleting prices, and that days which have ended keep their cost."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.core.management import call_command
from django.db import connection

from dashboard.accounts import prices
from dashboard.database import clock
from dashboard.models import Cluster, DataVersion, Price
from dashboard.models.prices import PriceList
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, rows
from tests.support.people import signed_in

QUEUE = b.cluster_queue("big", b.quota(8, b.GPU, "a100"), b.quota("64Gi", "memory"))


@pytest.fixture
def set_clock(monkeypatch):
    def set_to(text):
        monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(text).replace(tzinfo=UTC))

    return set_to


@pytest.fixture(autouse=True)
def prod(db, set_clock):
    load(*b.two_teams(), b.flavor("a100"), QUEUE)
    set_clock("2026-03-10T12:00")


def post(client, start, price="2", resource=b.GPU, **more):
    body = {"cluster": "prod", "resource": resource, "price": price, "currency": "USD"}
    return client.post("/api/v1/prices/", body | {"from": start} | more, "application/json")


def add(*arguments, **options):
    answer = post(*arguments, **options)
    assert answer.status_code == 201, answer.content
    return answer.json()


def second(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def price_list():
    return PriceList.of(Cluster.objects.get(name="prod"))


def rate(when, resource=b.GPU, flavor="a100"):
    return price_list().rate(flavor, resource, second(when))


def earliest_date(answer):
    assert (answer.status_code, answer.json()["code"]) == (409, "closed-period")
    return answer.json()["detail"].partition("can change is ")[2]


@pytest.mark.also_on_postgresql
def test_a_price_holds_from_its_midnight_until_the_next_one(admin):
    first = add(admin, "2026-02-01", 1.5, flavor="a100", tz="Europe/Berlin", currency="eur")
    add(admin, "2026-03-01", "0", flavor="a100", currency="")
    add(admin, "2026-04-01", None, flavor="a100", currency="")

    assert first == {
        "url": first["url"],
        "cluster": "prod",
        "flavor": "a100",
        "resource": b.GPU,
        "price": 1.5,
        "unit": "GPU-hour",
        "currency": "EUR",
        "from": "2026-02-01",
        "tz": "Europe/Berlin",
        "starts_at": "2026-01-31T23:00:00Z",
        "ends_at": None,
        "state": "in-force",
        "entered_at": "2026-03-10T12:00:00Z",
        "entered_by": "the-admin",
    }
    assert [(row["price"], row["state"], row["ends_at"]) for row in rows(admin, "prices")] == [
        (1.5, "past", "2026-03-01T00:00:00Z"),
        (0, "in-force", "2026-04-01T00:00:00Z"),
        (None, "upcoming", None),
    ]
    assert [row["price"] for row in rows(admin, "prices", state="in-force")] == [0]
    paged = rows(admin, "prices", ordering="-starts_at", page_size=1)
    assert [row["price"] for row in paged] == [None, 0, 1.5]
    times = "2026-01-31T22:59:59", "2026-01-31T23:00", "2026-03-01", "2026-04-01"
    assert [rate(when) for when in times] == [None, Decimal("1.5"), 0, None]
    changes = price_list().changes(second("2026-01-31T23:00"), second("2026-04-01"))
    assert (changes, price_list().currency) == ([second("2026-03-01")], "EUR")


def test_a_flavors_own_price_overrides_the_one_for_any_flavor_until_it_ends(admin):
    add(admin, "2026-01-01", "3", flavor="a100")
    add(admin, "2026-02-01", "1")
    add(admin, "2026-03-01", None, flavor="a100")

    assert [rate("2026-02-15", flavor=name) for name in ("a100", "default", None)] == [3, 1, 1]
    assert rate("2026-03-01") == 1
    assert "no price of" in post(admin, "2026-03-05", None, flavor="a100").json()["from"][0]


def test_memory_is_priced_by_the_gib_hour_exactly(admin):
    assert add(admin, "2026-01-01", "0.004236651", "memory")["unit"] == "GiB-hour"

    assert rate("2026-02-01", "memory") * 10 * 2**30 == Decimal("0.04236651")


def test_volcano_has_only_prices_for_any_flavor_and_its_members_read_them(admin, member):
    load(*v.two_teams(), cluster="batch")

    refused = post(admin, "2026-01-01", resource="cpu", cluster="batch", flavor="default")
    added = add(admin, "2026-01-01", resource="cpu", cluster="batch", flavor=None)

    assert refused.json() == {"flavor": ["batch has no such flavor. It has none."]}
    assert rows(member, "prices", cluster="batch") == [added]


def test_a_flavor_that_has_been_deleted_can_still_be_priced_for_last_month(admin):
    load(*b.two_teams(), at=minute(5))

    assert post(admin, "2026-02-01", flavor="a100").status_code == 201


def test_past_prices_can_be_corrected_on_the_day_of_the_set_up_and_no_later(admin, set_clock):
    wrong = add(admin, "2026-01-01", "9")
    add(admin, "2026-02-01", "20")
    set_clock("2026-03-10T23:59")
    assert admin.delete(wrong["url"]).status_code == 204
    assert post(admin, "2026-02-01", "2").json()["code"] == "conflict"
    kept = add(admin, "2026-02-01", "2", replace=True)

    set_clock("2026-03-11T00:00")
    refusals = [
        admin.delete(kept["url"]),
        post(admin, "2026-02-01", "3", replace=True),
        post(admin, "2026-03-10", "3"),
        post(admin, "2026-03-10", None),
        post(admin, "2026-03-10", "3", flavor="a100"),
        post(admin, "2026-01-01", "3", "cpu"),  # It would hold on into February.
    ]

    assert {earliest_date(answer) for answer in refusals} == {"2026-03-11 (UTC)."}
    assert rows(admin, "prices") == [kept]
    today = add(admin, "2026-03-11", "3")
    add(admin, "2026-01-01", "1")  # It ends where the first price begins.
    assert [rate(when) for when in ("2026-01-15", "2026-03-10", "2026-03-11")] == [1, 2, 3]
    assert admin.delete(today["url"]).status_code == 204


def test_a_price_that_was_entered_ahead_can_be_deleted_until_its_first_day_ends(admin, set_clock):
    first, other = add(admin, "2026-04-01"), add(admin, "2026-04-01", resource="cpu")

    set_clock("2026-04-01T23:00")
    assert admin.delete(first["url"]).status_code == 204
    set_clock("2026-04-02T01:00")
    assert earliest_date(admin.delete(other["url"])) == "2026-04-02 (UTC)."


def test_time_with_no_price_stays_open_but_an_old_price_cannot_spread_over_it(admin, set_clock):
    add(admin, "2026-01-01")
    end = add(admin, "2026-02-01", None)
    set_clock("2026-03-20T12:00")

    assert admin.delete(end["url"]).json()["code"] == "closed-period"
    assert earliest_date(post(admin, "2026-01-31", "5")) == "2026-02-01 (UTC)."
    add(admin, "2026-02-01", "5", replace=True)
    assert [rate("2026-01-31"), rate("2026-02-01")] == [2, 5]


@pytest.mark.parametrize(
    ("first_zone", "zone", "start", "earliest"),
    [
        # At 05:00 UTC on the 12th, it is still the 11th in Los Angeles.
        ("UTC", "America/Los_Angeles", "2026-03-11", "2026-03-12"),
        # Tokyo's 12th began at 15:00 UTC on the 11th.
        ("Asia/Tokyo", "Asia/Tokyo", "2026-03-12", "2026-03-13"),
        # New York's 11th ended at 04:00 UTC on the 12th.
        ("America/New_York", "UTC", "2026-03-12", "2026-03-13"),
    ],
)
def test_no_time_zone_reopens_a_day(admin, set_clock, first_zone, zone, start, earliest):
    add(admin, "2026-02-01", tz=first_zone)
    set_clock("2026-03-12T05:00")

    assert earliest_date(post(admin, start, tz=zone)) == f"{earliest} ({zone})."
    add(admin, earliest, tz=zone)


def test_another_cluster_is_set_up_by_itself_but_in_the_same_currency(admin, set_clock):
    load(QUEUE, cluster="new")
    assert "needs a currency" in post(admin, "2026-02-01", currency="").json()["currency"][0]
    add(admin, "2026-02-01", currency="CHF")
    add(admin, "2026-02-01", currency="USD", replace=True)
    set_clock("2026-03-20T12:00")

    refused = post(admin, "2026-01-01", cluster="new", currency="EUR")

    assert "There are prices in USD" in refused.json()["currency"][0]
    assert add(admin, "2026-01-01", cluster="new", currency="")["currency"] == "USD"


def test_bad_input_is_refused_by_field(admin):
    bad = {
        "price": ["-1", "NaN", "Infinity", "1e400", 1e6, "1,50", "$2", "", "1_0", 1e-10, True, []],
        "flavor": ["h100", "a\x00"],
        "resource": ["gpu", ""],
        "from": ["2026-02-30", "01/02/2026", "2026-02-01T10:00", "0001-01-01", "9999-12-31", ""],
        "tz": ["Mars/Base", "Europe", "../etc"],
        "currency": ["$", "euros"],
        "cluster": ["nowhere"],
        "unknown": [1],
    }

    for name, values in bad.items():
        for value in values:
            answer = post(admin, "2026-02-01", **{name: value})
            assert (answer.status_code, list(answer.json())) == (400, [name]), value
    assert not Price.objects.exists()
    assert "a100, default" in post(admin, "2026-02-01", flavor="h100").json()["flavor"][0]


def test_a_cluster_has_a_limit_of_prices(admin, monkeypatch):
    monkeypatch.setattr(prices, "MAX_PRICES", 1)
    add(admin, "2026-02-01")

    assert "at most 1 prices" in post(admin, "2026-02-02").json()["detail"]
    add(admin, "2026-02-01", "3", replace=True)


def test_only_the_clusters_admins_write_and_members_read_their_flavors(
    admin, viewer, member, outsider
):
    flavors = None, "default", "secret-flavor"
    added = [add(admin, "2026-02-01", resource="cpu", flavor=flavor) for flavor in flavors]

    assert (rows(viewer, "prices"), rows(member, "prices")) == (added, added[:2])
    assert rows(outsider, "prices") == []
    others = viewer, member, outsider
    assert [post(client, "2026-04-01").status_code for client in others] == [403, 403, 400]
    assert [client.delete(added[2]["url"]).status_code for client in others] == [403, 404, 404]


def test_each_change_is_in_the_trail_and_renews_the_data_version(admin):
    versions = {DataVersion.objects.get().token}
    add(admin, "2026-02-01", "1200", flavor="a100")
    versions.add(DataVersion.objects.get().token)
    url = add(admin, "2026-02-01", "0.125", flavor="a100", replace=True)["url"]
    admin.delete(url)
    versions.add(DataVersion.objects.get().token)

    trail = rows(signed_in("near", "admin", "prod"), "access-changes", kind="price")

    old, new = (f"{text} USD per GPU-hour from 2026-02-01 (UTC)" for text in ("1,200.00", "0.125"))
    assert [(row["what"], row["detail"]) for row in trail] == [
        ("deleted", f"{new}, on prod"),
        ("corrected", f"{new}, in place of {old}, on prod"),
        ("created", f"{old}, on prod"),
    ]
    assert {(row["who"], row["name"]) for row in trail} == {("the-admin", f"{b.GPU} on a100")}
    assert len(versions) == 3


def test_forgetting_a_cluster_deletes_its_prices(admin):
    add(admin, "2026-02-01")

    call_command("forget", "prod")

    assert not Price.objects.exists()


@pytest.mark.also_on_postgresql
@pytest.mark.django_db(transaction=True)
def test_two_admins_at_once_cannot_bring_in_two_currencies(admin, monkeypatch):
    load(QUEUE, cluster="new")
    clients = {"prod": admin, "new": signed_in("second-admin", "admin")}
    both_have_checked, save = threading.Barrier(2), Price.save

    def save_after_the_other_has_checked(price):
        # With the lock, the other cannot get this far, and the wait ends by itself.
        with suppress(threading.BrokenBarrierError):
            both_have_checked.wait(timeout=1)
        save(price)

    def enter(cluster, currency):
        with closing(connection):
            return post(clients[cluster], "2026-02-01", cluster=cluster, currency=currency)

    monkeypatch.setattr(Price, "save", save_after_the_other_has_checked)
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(enter, clients, ["USD", "EUR"]))

    assert sorted(answer.status_code for answer in answers) == [201, 400]


def test_a_date_has_one_price_so_that_a_wrong_time_zone_can_be_corrected(admin):
    add(admin, "2026-02-01", "9")

    assert post(admin, "2026-02-01", tz="Europe/Berlin").json()["code"] == "conflict"
    corrected = add(admin, "2026-02-01", tz="Europe/Berlin", replace=True)
    assert rows(admin, "prices") == [corrected]
