"""The limits on failed sign-ins and on strangers' requests, behind a proxy that is not trusted."""

import pytest
from django.contrib.auth.models import User
from django.test import Client

INGRESS = "10.244.0.7"


@pytest.fixture(autouse=True)
def _user(db):
    User.objects.create_user("someone", password="long enough")


def attempt(name, password="wrong", peer=INGRESS, forwarded_for=None):
    headers = {"X-Forwarded-For": forwarded_for} if forwarded_for else {}
    form = {"username": name, "password": password}
    return Client(REMOTE_ADDR=peer).post("/sign-in/", form, headers=headers).status_code


@pytest.mark.parametrize(
    ("peer", "appended", "url"),
    [
        (INGRESS, "", ""),
        (INGRESS, ", 10.0.0.5", ""),
        ("35.191.0.9", ", 34.1.2.3", "http://testserver"),
        ("2600:1f14::9", "", "http://testserver"),
    ],
    ids=["ingress", "behind a load balancer", "a cloud's load balancer", "IPv6 pod"],
)
def test_failures_lock_only_the_client_that_the_ingress_names(settings, peer, appended, url):
    settings.PUBLIC_ORIGIN = url

    codes = [attempt(f"guess-{n}", "wrong", peer, f"198.51.100.1{appended}") for n in range(31)]

    assert codes == [200] * 30 + [429]
    assert attempt("someone", "long enough", peer, f"198.51.100.2{appended}") == 302


def test_behind_a_proxy_that_names_nobody_only_names_are_locked(settings):
    settings.PUBLIC_ORIGIN = "http://testserver"

    assert {attempt(f"guess-{n}") for n in range(40)} == {200}
    assert attempt("someone", "long enough") == 302
    assert [attempt("someone") for _ in range(6)] == [200] * 5 + [429]


def test_a_public_address_cannot_name_its_way_out():
    codes = [attempt(f"guess-{n}", peer="1.2.3.4", forwarded_for=f"10.0.0.{n}") for n in range(31)]

    assert codes == [200] * 30 + [429]


def test_one_stranger_does_not_use_up_the_requests_of_all(settings):
    settings.REQUESTS_PER_MINUTE = 3
    first, second = (
        Client(REMOTE_ADDR=INGRESS, headers={"X-Forwarded-For": address})
        for address in ("198.51.100.3", "198.51.100.4")
    )

    # Twice the limit and one more, as the minute may turn in between.
    assert 429 in [first.get("/sign-in/").status_code for _ in range(7)]
    assert second.get("/sign-in/").status_code == 200
