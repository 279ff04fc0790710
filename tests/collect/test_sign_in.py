"""Polling through a kubeconfig's exec plugin, as on EKS and GKE."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Barrier, Event
from types import SimpleNamespace

import pytest

from dashboard.collect import lease
from dashboard.kube import credentials, discovery
from dashboard.kube.errors import NoAnswer, NotConfigured
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.dumps import workload
from tests.support.plugin import API, FakePlugin, printing
from tests.support.processes import is_running, until

SECRET = "hush-hush"
TELL_SECRET = f"print({SECRET!r}, file=sys.stderr, flush=True)"


@pytest.fixture
def clock(monkeypatch):
    """By which credentials expire. It stands still until a test sets `now`."""
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
def plugin(fake, settings, tmp_path, clock):
    """Its first token lasts for 15 minutes."""
    plugin = FakePlugin(tmp_path)
    plugin.put_in(settings.KUBECONFIG)
    expiry = datetime.fromtimestamp(clock.now + 900, UTC)
    plugin.gives(token=fake.token, expirationTimestamp=f"{expiry:%Y-%m-%dT%H:%M:%SZ}")
    return plugin


def test_a_token_is_reused_until_it_is_about_to_expire(fake, plugin, clock):
    assert fake.poll().error == ""
    clock.now += 880
    assert (fake.poll().error, len(plugin.runs)) == ("", 1)

    clock.now += 15
    plugin.gives(token=fake.token)
    assert (fake.poll().error, len(plugin.runs)) == ("", 2)

    clock.now += 10**6  # The second has no expiry.
    assert (fake.poll().error, len(plugin.runs)) == ("", 2)


def test_a_token_that_is_revoked_early_is_renewed_once(fake, plugin):
    fake.poll()
    fake.token = "second"
    plugin.gives(token="second")

    assert (fake.poll().error, len(plugin.runs)) == ("", 2)


def test_readers_that_are_all_rejected_share_one_renewal(fake, plugin):
    fake.poll()
    plugin.gives(token="second")

    def revoke(handler, proceed):
        fake.token = "second"
        proceed()

    fake.faults["queuedeck-probe"] = revoke

    assert (fake.poll().error, len(plugin.runs)) == ("", 2)


def test_a_new_token_that_is_rejected_too_fails_the_poll(fake, plugin):
    fake.poll()
    plugin.gives(token=SECRET)
    fake.token, fake.requests = "another", []

    error = fake.poll().error

    assert "rejected the credentials" in error
    assert SECRET not in error
    assert (len(plugin.runs), len(fake.requests)) == (2, 2)


FAULTS = {
    "missing": ({"command": "no-such-plugin"}, "", "no-such-plugin, was not found. Install it"),
    "with a hint": ({"command": "./none", "installHint": "Get\nit."}, "", "not found. Get it."),
    "no program": ({"command": "./plugin/runs"}, "", "cannot be run"),
    "interactive": ({"interactiveMode": "Always"}, "", "needs a terminal"),
    "prompting": ({}, "input('Code: ')", "failed with status 1"),
    "failing": ({}, f"{printing(token=SECRET)}; sys.exit(3)", "failed with status 3"),
    "hanging": ({}, "time.sleep(60)", "did not finish within 1 s, and was ended"),
    "silent": ({}, "", "gave no credentials"),
    "garbage": ({}, f"os.write(1, b'\\xff{SECRET}')", "gave no credentials"),
    "endless": ({}, f"print({SECRET!r} * 10**6); time.sleep(60)", "kept printing, and was ended"),
    "no token": ({}, printing(), "gave no credentials"),
    "blank token": ({}, printing(token=" "), "gave no credentials"),
    "two lines": ({}, printing(token=f"{SECRET}\nmore"), "gave no credentials"),
    "bad expiry": ({}, printing(token="t", expirationTimestamp=SECRET), "gave no credentials"),
    "bad certificate": (
        {},
        printing(clientCertificateData=SECRET, clientKeyData=SECRET),
        "certificate and key that cannot be used",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_has_its_own_error_sends_nothing_and_passes(
    fake, plugin, clock, settings, caplog, capfd, fault
):
    fields, behaviour, words = FAULTS[fault]
    good = fake.poll().polled_at
    fake.store.delete(b.workload("waiting"))
    fake.requests.clear()
    clock.now += 900
    secrets = {"args": [SECRET], "env": [{"name": "KEY", "value": SECRET}]}
    plugin.put_in(settings.KUBECONFIG, **secrets, **fields)
    plugin.does(TELL_SECRET, behaviour)
    settings.TIMEOUT_SECONDS = 1 if fault == "hanging" else 15

    failed = fake.poll()

    assert failed.error.startswith("The kubeconfig's sign-in command, ")
    assert words in failed.error
    assert (failed.polled_at, workload("waiting").state, fake.requests) == (good, "pending", [])
    assert SECRET not in "".join([failed.error, caplog.text, *capfd.readouterr()])

    plugin.put_in(settings.KUBECONFIG, **secrets)
    plugin.gives(token=fake.token)
    settings.TIMEOUT_SECONDS = 15

    assert (fake.poll().error, workload("waiting").state) == ("", "deleted")


def test_a_renewal_that_fails_halfway_sends_nothing_more(fake, plugin, clock):
    with Cluster(context="prod").connect(budget=60) as client:
        plugin.does("sys.exit(1)")
        clock.now += 900

        with pytest.raises(NotConfigured, match="failed with status 1"):
            discovery.whoami(client)

    assert fake.requests == []


def test_a_hanging_plugin_is_ended_with_what_it_started(fake, plugin, settings):
    plugin.does("if child := os.fork(): (here / 'child').write_text(str(child))", "time.sleep(300)")
    settings.TIMEOUT_SECONDS = 2

    assert "was ended" in fake.poll().error

    (run,) = plugin.runs
    assert not is_running(run["pid"])
    until(lambda: not is_running((plugin.folder / "child").read_text()), 20)


@pytest.mark.parametrize("tells_cluster", [False, True])
def test_it_gets_its_arguments_and_environment(fake, plugin, settings, monkeypatch, tells_cluster):
    monkeypatch.setenv("INHERITED", "yes")
    monkeypatch.setenv("AWS_PROFILE", "ours")
    arguments = ["get-token", "two words", "$HOME; *"]
    plugin.put_in(
        settings.KUBECONFIG,
        args=arguments,
        env=[{"name": "AWS_PROFILE", "value": "its own"}],
        provideClusterInfo=tells_cluster,
    )

    assert fake.poll().error == ""

    (run,) = plugin.runs
    cluster = {"cluster": {"server": fake.url}} if tells_cluster else {}
    assert run["args"] == arguments
    assert (run["env"]["INHERITED"], run["env"]["AWS_PROFILE"]) == ("yes", "its own")
    assert json.loads(run["env"]["KUBERNETES_EXEC_INFO"]) == {
        "apiVersion": API,
        "kind": "ExecCredential",
        "spec": {"interactive": False, **cluster},
    }


def test_a_relative_path_starts_at_the_kubeconfig(fake, plugin, settings):
    plugin.put_in(settings.KUBECONFIG, command="plugin/sign-in")

    assert (fake.poll().error, len(plugin.runs)) == ("", 1)


def test_a_bare_name_is_sought_on_our_own_path(fake, plugin, settings, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(plugin.folder), prepend=os.pathsep)
    its_own = [{"name": "PATH", "value": str(tmp_path)}]
    plugin.put_in(settings.KUBECONFIG, command="sign-in", env=its_own)

    assert (fake.poll().error, len(plugin.runs)) == ("", 1)


def test_the_lease_is_renewed_during_a_slow_sign_in(fake, plugin, monkeypatch):
    plugin.does("while not (here / 'go').exists(): time.sleep(0.02)", printing(token=fake.token))
    renew, go = lease.Lease.renew, plugin.folder / "go"
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease.Lease, "renew", lambda self: (renew(self), go.touch()))

    assert fake.poll().error == ""


def test_readers_share_one_sign_in_and_do_not_queue_for_their_own(monkeypatch):
    runs, all_wait, wait = [], Event(), credentials.wait
    readers = Barrier(9, all_wait.set, timeout=10)
    monkeypatch.setattr(credentials, "wait", lambda *given: (readers.wait(), wait(*given))[1])

    def work():
        runs.append(all_wait.wait(10))
        return "token"

    with ThreadPoolExecutor(9) as pool:
        tokens = list(pool.map(credentials.SharedSignIn().result, [work] * 9))

    assert (tokens, runs) == (["token"] * 9, [True])


def test_a_closed_client_starts_no_sign_in(plugin, clock):
    with Cluster(context="prod").connect(budget=60) as client:
        clock.now += 900

    with pytest.raises(NoAnswer):
        discovery.whoami(client)

    assert len(plugin.runs) == 1
