"""Tests the installed command, as a process."""

import json
import re
import stat
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

from benchmarks.scale.browser import Browser
from tests.support import builders as b
from tests.support.fake_cluster import FakeCluster, hang, refuse
from tests.support.plugin import FakePlugin
from tests.support.processes import Installation, is_running, until

pytestmark = pytest.mark.services


@pytest.fixture
def cluster():
    with FakeCluster(b.two_teams()) as fake:
        yield fake


@pytest.fixture
def installed(tmp_path, cluster):
    return Installation(
        tmp_path, KUBECONFIG=cluster.write_kubeconfig(tmp_path), QUEUEDECK_POLL_SECONDS=1
    )


def page_behind(link, path):
    with closing(Browser(urlsplit(link).port, urlsplit(link).path)) as browser:
        return browser.get(path).body


def test_a_first_run_needs_no_configuration_and_polls_in_a_thread(tmp_path, cluster):
    kubeconfig = cluster.write_kubeconfig(tmp_path)
    installed = Installation(
        tmp_path, is_first_run=True, KUBECONFIG=kubeconfig, QUEUEDECK_POLL_SECONDS=1
    )

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        cluster.put(b.workload("later"))

        until(lambda: len(site.rows("workloads")) == 6)
        until(lambda: f"prod, at {cluster.url}, as system:serviceaccount:" in site.log.read_text())
        assert b"local-admin" in page_behind(site.link, "/access/")
        refused = site.request(
            site.rows("cluster-queues")[0]["url"] + "actions/", action="pause", reason="x"
        )
        assert refused.status == 403

    assert site.process.returncode == 0
    secret = installed.folder / "home" / "secret-key"
    assert (len(secret.read_text()) > 50, stat.S_IMODE(secret.stat().st_mode)) == (True, 0o600)


@contextmanager
def announcement(installed, host):
    """Give all that `serve` has said by the time that it serves."""
    log = installed.folder / "serve.log"
    with installed.start("queuedeck", "serve", "--host", host, "--port", 0, log=log.name):
        until(lambda: "Actions:" in log.read_text())
        yield log.read_text()


@pytest.mark.parametrize(
    ("host", "setting", "log_format", "is_printed"),
    [
        ("localhost", "", "text", True),
        ("127.0.0.1", "false", "text", False),
        ("0.0.0.0", "true", "text", True),
        ("127.0.0.1", "true", "json", False),
    ],
)
def test_the_link_is_printed_on_loopback_or_as_set_but_never_as_json(
    tmp_path, host, setting, log_format, is_printed
):
    installed = Installation(
        tmp_path, QUEUEDECK_PRINT_SIGN_IN_LINK=setting, QUEUEDECK_LOG_FORMAT=log_format
    )

    with announcement(installed, host) as said:
        assert ("/sign-in/" in said, "queuedeck link" in said) == (is_printed, not is_printed)


def test_beyond_loopback_it_prints_no_link_but_a_command_that_gets_an_admin_in(tmp_path):
    installed = Installation(tmp_path)

    with announcement(installed, "0.0.0.0") as said:
        assert "/sign-in/" not in said
        done = installed.run(*re.search(r"`queuedeck (link .*?)`", said)[1].split())
        origin = re.search(r"Queuedeck is at (\S+)/", said)[1]

        assert "change the link's host and port" in done.stderr
        assert b"Give a role" in page_behind(origin + urlsplit(done.stdout).path, "/access/")


def test_with_no_cluster_to_reach_it_serves_what_is_stored(tmp_path):
    installed = Installation(tmp_path)
    installed.load(b.two_teams(), "--cluster", "saved")

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()

        assert len(site.rows("workloads")) == 5
        assert "No cluster to poll" in site.log.read_text()


def test_a_stored_cluster_that_was_not_named_at_start_up_is_not_changed(installed, cluster):
    path = installed.folder / "kubeconfig-prod"
    config = json.loads(path.read_text())
    config["contexts"].append(config["contexts"][0] | {"name": "staging"})
    path.write_text(json.dumps(config))
    installed.run("poll", "--context", "prod")

    with installed.serving("--context", "staging", "--allow-actions") as site:
        site.token = installed.run("token", "ci", "--role", "admin").stdout.strip()
        until(lambda: site.rows("cluster-queues/?cluster=staging"))

        def pause(name):
            url = f"/api/v1/cluster-queues/{name}/kueue/research/actions/"
            return site.request(url, action="pause", reason="x").status

        assert (pause("prod"), cluster.asked("PATCH")) == (403, [])
        assert pause("staging") == 200


def test_poll_exits_non_zero_with_one_line_when_it_fails(installed, cluster):
    assert installed.run("poll").stdout == "prod: 7 cohorts and queues, 5 workloads.\n"
    cluster.faults["GET"] = refuse(401)

    failed = installed.run("poll", check=False)

    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert "rejected the credentials" in failed.stderr


def test_after_a_poll_is_killed_the_next_one_catches_up(installed, cluster):
    cluster.faults["/workloads"] = hang
    with installed.start("queuedeck", "poll") as process:
        until(lambda: cluster.asked("/workloads"))
        process.kill()
    cluster.faults.clear()

    assert "5 workloads" in installed.run("poll").stdout


@pytest.mark.parametrize(("command", "status"), [("poll", 130), ("doctor", 130), ("serve", 0)])
def test_sigterm_also_ends_a_hanging_sign_in(installed, tmp_path, command, status):
    plugin = FakePlugin(tmp_path)
    plugin.put_in(installed.environment["KUBECONFIG"])
    plugin.does("time.sleep(300)")
    installed.environment["QUEUEDECK_TIMEOUT_SECONDS"] = "300"
    flags = ["--port", "0"] if command == "serve" else []

    with installed.start("queuedeck", command, *flags, log="ended.log") as process:
        (run,) = until(lambda: plugin.runs)
        process.terminate()

        assert process.wait(60) == status
    until(lambda: not is_running(run["pid"]), 20)
    assert "Traceback" not in (tmp_path / "ended.log").read_text()


SIGNALLED_IN_A_FINALIZER = """
import signal, time, weakref
from django.core import management
from dashboard.management import main

def command(_):
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
    time.sleep(20)

management.execute_from_command_line = command
main.main()
"""


def test_sigterm_is_not_lost_in_a_finalizer(installed):
    ended = subprocess.run(
        [sys.executable, "-c", SIGNALLED_IN_A_FINALIZER, "poll"],
        env=installed.environment,
        capture_output=True,
        check=False,
    )

    assert (ended.returncode, ended.stderr) == (130, b"")
