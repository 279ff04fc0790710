from ipaddress import ip_network
from urllib.parse import urlsplit

import pytest
from django.test import RequestFactory

from dashboard.serving.proxies import ProxyMiddleware

PROXY = "10.0.0.1"


@pytest.fixture(autouse=True)
def _trusted(settings):
    settings.TRUSTED_PROXIES, settings.ALLOWED_HOSTS = [ip_network("10.0.0.0/8")], ["*"]


def seen(peer, path="/", host="inner", **forwarded):
    headers = {f"X-Forwarded-{name}": value for name, value in forwarded.items()}
    request = RequestFactory().get(path, headers=headers | {"Host": host}, REMOTE_ADDR=peer)
    return ProxyMiddleware(lambda request: request)(request)


@pytest.mark.parametrize(
    ("peer", "senders", "expected"),
    [
        ("192.0.2.1", "192.0.2.9", "192.0.2.1"),
        (PROXY, "", PROXY),
        (PROXY, "192.0.2.9", "192.0.2.9"),
        (PROXY, "192.0.2.7, 192.0.2.9, 10.1.1.1", "192.0.2.9"),
        (PROXY, "192.0.2.9:4711", "192.0.2.9"),
        (PROXY, "2001:db8::1", "2001:db8::1"),
        (PROXY, "192.0.2.9, unknown", PROXY),
        (f"::ffff:{PROXY}", "192.0.2.9", "192.0.2.9"),
    ],
)
def test_the_sender_is_the_first_that_no_trusted_proxy_is(peer, senders, expected):
    assert seen(peer, For=senders).META["REMOTE_ADDR"] == expected


@pytest.mark.parametrize(
    ("peer", "expected"), [(PROXY, "https://outer/"), ("192.0.2.1", "http://inner/")]
)
def test_only_a_trusted_proxy_tells_the_scheme_and_the_host(peer, expected):
    assert seen(peer, Proto="https", Host="outer").build_absolute_uri() == expected


def test_behind_tls_a_call_to_the_service_is_answered_with_its_own_urls(settings):
    settings.BEHIND_TLS, settings.SITE = True, urlsplit("https://outer")

    assert [seen("192.0.2.1", "/api/v1/", host).scheme for host in ("outer", "inner:80")] == [
        "https",
        "http",
    ]
