"""The cases are those that the documentation of Go's httpproxy.Config describes."""

import pytest

from dashboard.kube.addresses import proxy_for, server_address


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
