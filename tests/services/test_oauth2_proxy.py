"""Tests Queuedeck behind a real oauth2-proxy, started with the flags of docs/access.md."""

import os
from unittest import mock

import pytest
import requests

from tests.support import builders as b
from tests.support import proxy
from tests.support.processes import Installation, free_port, program, running, until
from tests.support.provider import providing

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    url = f"http://127.0.0.1:{port}"
    environment = {"QUEUEDECK_URL": url, "QUEUEDECK_ADMIN_GROUPS": "platform", **proxy.ENVIRONMENT}
    installation, own_port = Installation(folder, **environment), free_port()
    installation.load(b.two_teams(), "--cluster", "prod")
    with (
        mock.patch.dict(os.environ, AUTHLIB_INSECURE_TRANSPORT="1"),
        providing() as provider,
        installation.serving("--port", own_port) as site,
    ):
        flags = f"""
            --upstream=http://127.0.0.1:{own_port} --skip-auth-route=^/api/
            --http-address=127.0.0.1:{port} --redirect-url={url}/oauth2/callback
            --provider=oidc --oidc-issuer-url={provider.url} --client-id=proxy --client-secret=any
            --code-challenge-method=S256 --email-domain=* --skip-provider-button
            --cookie-secure=false --cookie-secret=0123456789abcdef
        """.split()
        with running([program("oauth2-proxy"), *flags], folder / "oauth2-proxy.log"):
            until(lambda: requests.get(f"{url}/ping").ok)
            site.provider = provider
            site.token = installation.run("token", "script").stdout.strip()
            yield site


def signed_in(site, subject, *groups):
    site.provider.knows(subject, email=f"{subject}@example.com", groups=groups)
    browser = requests.Session()
    asked = browser.get(f"{site.url}/account/", allow_redirects=False).headers["Location"]
    assert subject in browser.get(site.provider.authorize(asked, sub=subject)).text
    return browser


def test_the_providers_groups_reach_queuedeck(site):
    admin, newcomer = signed_in(site, "s1", "staff", "platform"), signed_in(site, "s2")

    assert "QUEUEDECK_ADMIN_GROUPS, which names platform" in admin.get(f"{site.url}/account/").text
    found = [browser.get(f"{site.url}/api/v1/clusters/").json() for browser in (admin, newcomer)]
    assert [len(answer["results"]) for answer in found] == [1, 0]


@pytest.mark.parametrize("separator", "-_")
def test_a_client_cannot_bring_its_own_headers(site, separator):
    claimed = proxy.headers_of("s1", "platform")
    headers = {name.replace("-", separator): value for name, value in claimed.items()}

    stranger = requests.get(f"{site.url}/api/v1/clusters/", headers=headers)
    newcomer = signed_in(site, "s3").get(f"{site.url}/access/", headers=headers)

    assert (stranger.status_code, newcomer.status_code) == (401, 403)


def test_an_api_token_passes_the_proxy(site):
    assert [row["name"] for row in site.rows("clusters")] == ["prod"]
