"""What is wrong with a variable of the environment."""

import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured

from tests.support.processes import ROOT

ISSUER = {"QUEUEDECK_OIDC_CLIENT_ID": "queuedeck"}


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("QUEUEDECK_ALLOW_ACTIONS", "flase", {}),
        ("QUEUEDECK_POLL_SECONDS", "0", {}),
        ("QUEUEDECK_CONTEXTS", "a=x,a=y", {}),
        ("QUEUEDECK_KUBECONFIGS", "only-a-file", {}),
        ("QUEUEDECK_NAMESPACE", "a,b", {}),
        ("QUEUEDECK_URL", "queues.example.com", {}),
        ("QUEUEDECK_URL", "https://example.com/a b", {}),
        ("QUEUEDECK_ALLOWED_HOSTS", "https://example.com", {}),
        ("QUEUEDECK_TRUSTED_PROXIES", "nginx", {}),
        ("QUEUEDECK_METRICS_TOKEN", "hunter2", {}),
        ("QUEUEDECK_SECRET_KEY_FILE", "missing", {}),
        ("QUEUEDECK_LOG_FORMAT", "xml", {}),
        ("QUEUEDECK_OIDC_ISSUER", "https://id.example.com", {}),
        ("QUEUEDECK_OIDC_ISSUER", "http://id.example.com", ISSUER),
        ("QUEUEDECK_PROXY_USER_HEADER", "X-Forwarded-User", {}),
        ("QUEUEDECK_PROXY_USER_HEADER", "X-User", {"QUEUEDECK_TRUSTED_PROXIES": "0.0.0.0/0"}),
        ("QUEUEDECK_PROXY_USER_HEADER", "X_User", {"QUEUEDECK_TRUSTED_PROXIES": "127.0.0.1"}),
        ("QUEUEDECK_PROXY_GROUPS_HEADER", "X-Forwarded-Groups", {}),
        ("QUEUEDECK_RBAC", "on", {}),
        ("QUEUEDECK_PROMETHEUS_URL", "prometheus:9090", {}),
        ("QUEUEDECK_PROMETHEUS_URL", "a=http://127.0.0.1,a=http://127.0.0.1", {}),
        ("QUEUEDECK_PROMETHEUS_URL", "http://me:12/hunter2@127.0.0.1", {}),
        ("QUEUEDECK_PROMETHEUS_SELECTOR", "cluster=prod", {}),
        ("QUEUEDECK_PROMETHEUS_SELECTOR", '{cluster="a"} or up', {}),
        ("DATABASE_URL", "mysql://me:hunter2@127.0.0.1/x", {}),
        ("REDIS_URL", "127.0.0.1", {}),
        ("REDIS_URL", "rediss://:hunter2@127.0.0.1?ssl_cert_reqs=never", {}),
        ("REDIS_URL", "rediss://:hunter2@127.0.0.1?ssl_check_hostname=flase", {}),
        ("REDIS_URL", "redis://:hunter2/x@127.0.0.1", {}),
    ],
)
def test_a_bad_setting_is_refused_in_one_line_with_its_name(monkeypatch, name, value, others):
    for variable in (others | {name: value}).items():
        monkeypatch.setenv(*variable)

    with pytest.raises(ImproperlyConfigured) as refusal:
        runpy.run_path(ROOT / "dashboard/settings.py")

    (line,) = str(refusal.value).splitlines()
    assert (name in line, "hunter2" in line) == (True, False)


def test_urls_and_selectors_of_prometheus_may_have_commas_and_equals_signs(monkeypatch):
    urls = {"": "https://me:a=b,c@127.0.0.1/t=1?x=y", "arn:aws:eks/me@lab": "http://[::1]:9090"}
    selectors = {"": '{cluster="$cluster"}', "lab": '{site=~"a,b}",env!="x"}'}
    for name, values in ("URL", urls), ("SELECTOR", selectors):
        entries = (f"{cluster}={value}".removeprefix("=") for cluster, value in values.items())
        monkeypatch.setenv(f"QUEUEDECK_PROMETHEUS_{name}", ", ".join(entries))

    settings = runpy.run_path(ROOT / "dashboard/settings.py")

    assert (settings["PROMETHEUS_URL"], settings["PROMETHEUS_SELECTOR"]) == (urls, selectors)
