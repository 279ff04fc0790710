"""The cases of NO_PROXY are those that the documentation of Go's httpproxy.Config describes."""

import pytest

from dashboard.kube.connections import proxy_for, server_address
from dashboard.kube.errors import NotConfigured


@pytest.mark.parametrize(
    "host", ["corp.invalid", "corp.invalid:6443", "localhost:6443", "192.0.2.7:443", "[::1]:6443"]
)
def test_an_at_sign_in_the_path_names_no_user(host):
    address = server_address(f"https://{host}/k8s/admin@prod")

    assert (address.url, address.userinfo) == (f"https://{host}/k8s/admin@prod", "")


@pytest.mark.parametrize(
    "userinfo", ["me:12/hush", "me.too:/hush", "me:12?hush", "me:p@ss/hush", "me:p@192.0.2.7/hush"]
)
def test_what_may_be_the_rest_of_a_password_is_not_taken_for_a_path(userinfo):
    with pytest.raises(NotConfigured, match="%40") as caught:
        server_address(f"https://{userinfo}@corp.invalid")

    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("https://corp.invalid", "corp.invalid", True),
        ("https://API.corp.invalid", " other.invalid , Corp.Invalid", True),
        ("https://mycorp.invalid", "corp.invalid", False),
        ("https://api.corp.invalid", ".corp.invalid", True),
        ("https://api.corp.invalid", "*.corp.invalid", True),
        ("https://corp.invalid", ".corp.invalid,*.corp.invalid", False),
        ("https://corp.invalid", "corp.invalid:443", True),
        ("https://corp.invalid:6443", "corp.invalid:443", False),
        ("https://corp.invalid", "192.0.2.0/24,not/a/block,:443,", False),
        ("https://192.0.2.7", "192.0.2.0/24", True),
        ("https://[2001:db8::7]:6443", "2001:db8::/32", True),
        ("https://[2001:db8::7]:6443", "2001:db8:0::7", True),
        ("https://[2001:db8::7]:6443", "[2001:db8::7]:6443", True),
        ("https://[2001:db8::7]:6443", "[2001:db8::7]:443,192.0.2.0/24", False),
        ("https://[::1]:6443", "", True),
        ("https://127.8.0.1", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, server, no_proxy, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)

    assert (proxy_for(server_address(server), "") is None) == is_direct
