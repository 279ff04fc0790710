"""Sends SIGTERM at bad moments. Each process must end long before what it waits for does."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
import urllib3
from django.urls import reverse
from redis import Redis

from tests.support import builders as b
from tests.support import servers
from tests.support.fake_cluster import FakeCluster
from tests.support.faults import SETTINGS, messages
from tests.support.plugin import FakePlugin
from tests.support.processes import Installation, descendants, free_port, is_running, until

pytestmark = pytest.mark.services

GAVE_UP = "has not ended"


@pytest.fixture
def cluster():
    with FakeCluster(b.two_teams()) as fake:
        yield fake


@pytest.fixture
def installed(tmp_path, cluster):
    kubeconfig = cluster.write_kubeconfig(tmp_path)
    return Installation(tmp_path, KUBECONFIG=kubeconfig, QUEUEDECK_TIMEOUT_SECONDS=600, **SETTINGS)


@pytest.fixture
def redis(tmp_path, installed):
    with servers.redis_service(tmp_path) as service:
        installed.environment["REDIS_URL"] = f"redis://127.0.0.1:{service.port}"
        yield service


def hang(handler, proceed):
    handler.server.released.wait()


def celery(installed, role):
    return installed.start("celery", "--app", "dashboard", "--quiet", role)


@contextmanager
def ending_cleanly(process, log):
    children = descendants(process.pid)
    process.terminate()
    yield
    assert process.wait(90) == 0
    until(lambda: not any(map(is_running, children)), 20)
    messages(log)


def ends_cleanly(process, log):
    with ending_cleanly(process, log):
        pass
    assert GAVE_UP not in log.read_text()


def polls_left(installed):
    return installed.query("SELECT lease_holder, error FROM dashboard_cluster")


def refuses_connections(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urllib3.util.parse_url(url).port))


def test_serve_gives_up_a_poll_that_hangs_and_frees_its_cluster(installed, cluster):
    cluster.faults["/workloads"] = hang
    with installed.serving() as site:
        until(lambda: cluster.asked("/workloads"))

        ends_cleanly(site.process, site.log)

    assert polls_left(installed) == [("", "")]


def test_serve_takes_no_new_request_and_answers_those_under_way(installed, cluster):
    go_on = Event()
    cluster.faults["PATCH"] = lambda handler, proceed: go_on.wait(60) and proceed()
    with installed.serving() as site, ThreadPoolExecutor() as pool, socket.socket() as slow:
        site.token = installed.run("token", "ci", "--role", "admin").stdout.strip()
        (queue,) = until(lambda: site.rows("cluster-queues/?name=research"))
        pausing = pool.submit(site.request, f"{queue['url']}actions/", action="pause", reason="x")
        until(lambda: cluster.asked("PATCH"))
        # A file of megabytes, to a browser that takes its time.
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", urllib3.util.parse_url(site.url).port))
        slow.sendall(f"GET {reverse('plotly')} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        download = slow.makefile("rb")
        headers = b"".join(iter(download.readline, b"\r\n"))

        with ending_cleanly(site.process, site.log):
            until(lambda: refuses_connections(site.url))
            go_on.set()

            assert pausing.result().status == 200
            assert b"Content-Length: %d\r\n" % len(download.read()) in headers


def test_serve_says_in_json_why_it_cannot_start(installed):
    installed.environment["DATABASE_URL"] = f"postgres://me:sesame@127.0.0.1:{free_port()}/x"
    with installed.start("queuedeck", "serve") as process:
        assert process.wait(90) == 1

    (said,) = messages(installed.folder / "serve.log", "sesame")
    assert said.startswith("The database failed")


def test_a_worker_gives_up_a_poll_that_hangs_and_frees_its_cluster(installed, cluster, redis):
    cluster.faults["/workloads"] = hang
    with celery(installed, "worker") as worker, celery(installed, "beat"):
        until(lambda: cluster.asked("/workloads"))

        ends_cleanly(worker, installed.folder / "worker.log")

    assert polls_left(installed) == [("", "")]


def test_a_worker_leaves_no_sign_in_command_behind(installed, redis):
    plugin = FakePlugin(installed.folder)
    plugin.put_in(installed.environment["KUBECONFIG"])
    plugin.does("time.sleep(100)")
    with celery(installed, "worker") as worker, celery(installed, "beat"):
        until(lambda: plugin.runs)

        ends_cleanly(worker, installed.folder / "worker.log")


def test_a_worker_says_in_json_that_its_pool_was_killed(installed, redis):
    log = installed.folder / "worker.log"
    with celery(installed, "worker") as worker:
        until((installed.folder / "home" / "worker-alive").exists)
        # Celery gives up if it loses a process before it has begun to wait for tasks.
        with Redis("127.0.0.1", redis.port) as client:
            until(lambda: any(entry["cmd"] == "brpop" for entry in client.client_list()))
        os.kill(descendants(worker.pid)[0], signal.SIGKILL)
        until(lambda: "SIGKILL" in log.read_text())

        ends_cleanly(worker, log)


def test_beat_says_in_json_why_it_cannot_start(installed, redis):
    installed.environment["KUBECONFIG"] = "nowhere"
    with celery(installed, "beat") as beat:
        assert beat.wait(90) == 1

    (said,) = messages(installed.folder / "beat.log")
    assert "Set KUBECONFIG" in said


def test_beat_and_a_worker_end_while_redis_is_down(installed, cluster, redis):
    with celery(installed, "worker") as worker, celery(installed, "beat") as beat:
        until(lambda: cluster.asked("/workloads"))
        with redis.down():
            for process, name in ((beat, "beat.log"), (worker, "worker.log")):
                log = installed.folder / name
                until(lambda log=log: "Connection refused" in log.read_text())

                ends_cleanly(process, log)


def test_beat_and_a_worker_end_while_redis_hangs(installed, cluster, redis):
    with celery(installed, "worker") as worker, celery(installed, "beat") as beat:
        until(lambda: cluster.asked("/workloads"))
        redis.process.send_signal(signal.SIGSTOP)
        try:
            with (
                ending_cleanly(worker, installed.folder / "worker.log"),
                ending_cleanly(beat, installed.folder / "beat.log"),
            ):
                pass
        finally:
            redis.process.send_signal(signal.SIGCONT)
