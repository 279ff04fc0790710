"""Tests a Redis that is shared or behind TLS, and beat's clock, as docs/faults.md describes."""

import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
import redis
from celery import Celery

from dashboard import broker, environment
from dashboard.doctor.checks import CheckStatus, check_broker
from tests.support import builders as b
from tests.support import servers
from tests.support.clocks import FakeTime
from tests.support.fake_cluster import FakeCluster
from tests.support.processes import BIN, Installation, running, until

pytestmark = pytest.mark.services

NEIGHBOUR = """
import pathlib, celery
app = celery.Celery("neighbour", broker={url!r})

@app.task(name="neighbour.touch")
def touch(path):
    pathlib.Path(path).touch()
"""


@pytest.fixture
def installed(tmp_path):
    with FakeCluster(b.two_teams()) as fake:
        kubeconfig = fake.write_kubeconfig(tmp_path)
        yield Installation(tmp_path, KUBECONFIG=kubeconfig, QUEUEDECK_POLL_SECONDS=1)


def celery(installed, role, *flags, **more_environment):
    command = [BIN / "celery", "--app", "dashboard", role, "--loglevel", "INFO", *flags]
    log = installed.folder / f"{role}.log"
    return running(command, log, env=installed.environment | more_environment, cwd=installed.folder)


def polls_go_on(installed):
    def polls():
        return installed.query("SELECT coalesce(sum(polls), 0) FROM dashboard_cluster")[0][0]

    earlier = polls()
    until(lambda: polls() >= earlier + 3, 60)


def test_on_a_shared_redis_each_application_runs_its_own_tasks(installed, redis_url, tmp_path):
    client = redis.Redis.from_url(redis_url)
    # Redis itself refuses this user any key or channel without the prefix.
    channels = ["&queuedeck:*", "&queuedeck:/0.celery.pidbox"]  # A pattern must be named in full.
    client.execute_command("ACL SETUSER", "ours", "on", ">word", "+@all", "~queuedeck:*", *channels)
    installed.environment["REDIS_URL"] = redis_url.replace("//", "//ours:word@")
    (tmp_path / "neighbour.py").write_text(NEIGHBOUR.format(url=redis_url))
    with Celery(broker=redis_url, set_as_current=False) as neighbour:
        neighbour.send_task("neighbour.touch", [str(tmp_path / "touched")])

    with celery(installed, "beat"), ExitStack() as stack:
        with celery(installed, "worker", "--task-events"):
            polls_go_on(installed)
            assert client.llen("celery") == 1
            their_worker = [sys.executable, "-m", "celery", "--app", "neighbour", "worker"]
            stack.enter_context(installed.start(*their_worker, "--pool=solo", log="theirs.log"))
            until((tmp_path / "touched").exists)
            until(lambda: "workers that answer: 1." in installed.run("doctor").stdout)
        until(lambda: client.llen("queuedeck:queuedeck") >= 3)

    assert "unregistered task" not in (tmp_path / "theirs.log").read_text()
    assert client.acl_log() == []


def test_tasks_do_not_pile_up_while_no_worker_runs(installed, redis_url):
    installed.environment["REDIS_URL"] = redis_url
    with closing(redis.Redis.from_url(redis_url)) as client:
        client.lpush("queuedeck:queuedeck", *["{}"] * 1000)

        with celery(installed, "beat"):
            until(lambda: 0 < client.llen("queuedeck:queuedeck") < 20, 60)


def test_polls_go_on_when_beats_clock_steps(installed, redis_url, tmp_path):
    installed.environment["REDIS_URL"] = redis_url
    clock = FakeTime(tmp_path, moves_monotonic=True)

    with celery(installed, "worker"), celery(installed, "beat", **clock.environment):
        for offset in ("+0", "-1d", "+1d", "+0"):
            clock.set(offset)
            polls_go_on(installed)


def test_serve_goes_on_polling_when_its_clock_steps(installed, tmp_path):
    clock = FakeTime(tmp_path, moves_monotonic=False)
    installed.environment |= clock.environment

    with installed.serving():
        for offset in ("+0", "-1d", "+1d", "+0"):
            clock.set(offset)
            polls_go_on(installed)

    future = "SELECT name FROM dashboard_cluster WHERE polled_at > datetime('now', '+1 minute')"
    assert installed.query(future) == []


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with servers.redis_with_tls(tmp_path_factory.mktemp("tls")) as port_and_certificate:
        yield port_and_certificate


class TestTls:
    @pytest.mark.parametrize(
        ("address", "problem"),
        [
            ("127.0.0.1:{port}", "For a private CA, add ?ssl_ca_certs=FILE"),
            ("127.0.0.1:{port}/0?ssl_ca_certs={ca}", None),
            ("127.0.0.1:{port}/0?ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED", None),
            ("127.0.0.1:{port}/0?ssl_ca_certs={ca}.gone", "which is not a file"),
            ("127.0.0.1:{port}/0?ssl_cert_reqs=none", None),
            ("127.0.0.1:{port}/0?ssl_cert_reqs=CERT_NONE", None),
            ("localhost:{port}/0?ssl_ca_certs={ca}", "Hostname mismatch"),
            ("localhost:{port}/0?ssl_ca_certs={ca}&ssl_check_hostname=false", None),
        ],
    )
    def test_doctor_and_celery_verify_unless_told_not_to(
        self, server, settings, monkeypatch, address, problem
    ):
        monkeypatch.setattr("dashboard.doctor.checks.PING_SECONDS", 0.1)
        monkeypatch.setenv("REDIS_URL", "rediss://" + address.format(port=server[0], ca=server[1]))
        settings.REDIS_URL = environment.redis_url("REDIS_URL")

        check = check_broker()[0]

        with broker.celery_app(set_as_current=False).connection_for_write() as connection:
            if problem:
                assert (check.status, problem in check.text) == (CheckStatus.FAILED, True)
                with pytest.raises(Exception, match=r"certificate verify failed|No such file"):
                    connection.ensure_connection(max_retries=0)
            else:
                assert check.status == CheckStatus.OK
                assert connection.default_channel.client.ping()

    def test_workers_and_beat_say_why_and_work_once_given_the_ca(self, server, installed):
        port, ca = server
        installed.environment["REDIS_URL"] = f"rediss://127.0.0.1:{port}/0"
        logs = [installed.folder / f"{role}.log" for role in ("worker", "beat")]
        with celery(installed, "worker"), celery(installed, "beat"):
            until(lambda: all("add ?ssl_ca_certs=FILE" in log.read_text() for log in logs), 60)
            until(lambda: all(log.read_text().count("verify failed") > 1 for log in logs), 60)
        assert installed.query("SELECT name FROM dashboard_cluster") == []

        installed.environment["REDIS_URL"] += f"?ssl_ca_certs={ca}"
        with celery(installed, "worker"), celery(installed, "beat"):
            polls_go_on(installed)
            ping = [BIN / "celery", "--app", "dashboard", "inspect", "ping", "--timeout", "5"]
            subprocess.run(ping, env=installed.environment, check=True)
