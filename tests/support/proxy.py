"""Stands in for an authenticating proxy on loopback."""

from ipaddress import ip_network

from django.test import Client

ENVIRONMENT = {
    "QUEUEDECK_TRUSTED_PROXIES": "127.0.0.1",
    "QUEUEDECK_PROXY_USER_HEADER": "X-Forwarded-User",
    "QUEUEDECK_PROXY_GROUPS_HEADER": "X-Forwarded-Groups",
}


def trust_proxy(settings):
    settings.TRUSTED_PROXIES = [ip_network("127.0.0.1")]
    settings.PROXY_USER_HEADER = "X-Forwarded-User"
    settings.PROXY_GROUPS_HEADER = "X-Forwarded-Groups"


def headers_of(name, *groups):
    return {"X-Forwarded-User": name, "X-Forwarded-Groups": ",".join(groups)}


def through_proxy(name, *groups, **options):
    return Client(headers=headers_of(name, *groups), **options)
