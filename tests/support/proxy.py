"""Stands in for an authenticating proxy on loopback."""

from ipaddress import ip_network

from django.test import Client

from benchmarks.servers.access import PROXY_SETTINGS as ENVIRONMENT  # noqa: F401
from benchmarks.servers.access import proxy_headers as headers_of


def trust_proxy(settings):
    settings.TRUSTED_PROXIES = [ip_network("127.0.0.1")]
    settings.PROXY_USER_HEADER = "X-Forwarded-User"
    settings.PROXY_GROUPS_HEADER = "X-Forwarded-Groups"


def through_proxy(name, *groups, **options):
    return Client(headers=headers_of(name, *groups), **options)
