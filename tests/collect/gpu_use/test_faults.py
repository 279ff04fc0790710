"""Collects from a server on loopback that is slow, fails or lies, or that wants a sign-in."""

import gzip
import json
import logging
from datetime import timedelta
from threading import Event
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.core.management import call_command
from django.utils import timezone

from dashboard.collect.gpu_use import collecting, prometheus
from dashboard.collect.gpu_use.collecting import collect_gpu_use
from dashboard.collect.lease import Lease
from dashboard.doctor.gpu_use import check_prometheus
from dashboard.models import GpuCollection
from tests.support.certificates import AUTHORITY, SERVER
from tests.support.dumps import as_list, load, minute
from tests.support.gpu_samples import gpu_job, gpu_minutes, gpu_queues, latest_use, second
from tests.support.listeners import Listener, RecordingHandler

pytestmark = pytest.mark.django_db

NO_REST = timedelta()


class ScriptedHandler(RecordingHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        self.server.answer(self)


def sends(body, status=200, **headers):
    def answer(handler):
        handler.send_response(status)
        for name, value in headers.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body)

    return answer


def success(result=(), **more):
    return json.dumps({"status": "success", "data": {"result": result}} | more).encode()


def drips(start):
    def answer(handler):
        handler.wfile.write(start)
        while not handler.server.ended.wait(0.02):
            handler.wfile.write(b" ")

    return answer


def series_at(*times):
    labels = {"namespace": "ours", "pod": "nb-bcdfg", "UUID": "GPU-0"}
    return [
        {"metric": labels | {"queuedeck_statistic": name}, "values": [[at, "1"] for at in times]}
        for name in ("mean", "peak", "coverage")
    ]


@pytest.fixture
def server(settings):
    with Listener(ScriptedHandler) as server:
        server.answer, server.ended = sends(success()), Event()
        settings.PROMETHEUS_URL = {"": f"http://me:hunter2@127.0.0.1:{server.port}/a?key=hunter3"}
        yield server
        server.ended.set()


def cluster_at(minutes):
    return load(*gpu_queues(), gpu_job("nb"), at=minute(minutes))


def error_after_collecting(minutes=121):
    collect_gpu_use(cluster_at(minutes), NO_REST)
    return GpuCollection.objects.get().error


FAULTS = {
    "hang": (lambda handler: handler.server.ended.wait(), "still answering"),
    "dripping headers": (drips(b"HTTP/1.1 200 OK\r\nX:"), "still answering"),
    "dripping body": (drips(b"HTTP/1.1 200 OK\r\n\r\n"), "still answering"),
    "closed": (lambda handler: None, "connection"),
    "redirect": (sends(b"", 302, Location="/elsewhere"), "Redirects are not followed"),
    "refusal": (sends(b"not me:hunter2 with hunter3 in secret-space", 401), "TOKEN_FILE"),
    "overload": (sends(b"\x1b[2J", 503), "status 503"),
    "HTML": (sends(b"<html>Sign in</html>"), "does not answer as Prometheus does"),
    "cut short": (sends(success(series_at(1))[:-9]), "does not answer as Prometheus does"),
    "scalar": (sends(success([1, "1"])), "does not answer as Prometheus does"),
    "error": (sends(b'{"status": "error", "error": "secret-space"}'), "failed the query"),
    "gzip bomb": (sends(gzip.compress(bytes(2 << 20)), Content_Encoding="gzip"), "too large"),
    "many series": (sends(success([{"metric": {}}] * 101)), "too large"),
    "warning": (sends(success(warnings=["no store for secret-space"])), "may be incomplete"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_stored_and_logged_once_without_secrets(server, monkeypatch, caplog, fault):
    server.answer, expected = FAULTS[fault]
    if expected == "still answering":
        monkeypatch.setattr(collecting, "BUDGET_SECONDS", 0.2)
    monkeypatch.setattr(prometheus, "MAX_ANSWER_BYTES", 1 << 20)
    monkeypatch.setattr(prometheus, "MAX_SERIES", 100)

    errors = {error_after_collecting(minutes) for minutes in (121, 123)}

    (error,), (logged,) = errors, caplog.records
    assert expected in error
    assert (logged.levelno, "hunter" in logged.message + error) == (logging.WARNING, False)
    assert "secret-space" not in error
    assert logged.message.isprintable()
    assert not any("elsewhere" in path for path, _ in server.seen)
    assert (latest_use(), GpuCollection.objects.get().lease_holder) == ({}, "")


def test_points_at_times_that_were_not_asked_for_are_dropped(server):
    server.answer = sends(success(series_at(second(60), second(62), second(125), 1e300)))
    assert error_after_collecting() == ""
    assert (latest_use(), gpu_minutes()) == ({}, (5, 5))


def test_backfilling_reaches_back_one_day(server):
    error_after_collecting(3 * 24 * 60 + 1)
    asked = [dict(parse_qsl(urlsplit(path).query)) for path, _ in server.seen]
    starts = [int(parameters["start"]) for parameters in asked if "start" in parameters]
    assert starts == [second(hours * 60 + 5) for hours in (48, 54, 60, 66)]


def test_a_collection_waits_for_its_interval_and_its_lease(server):
    collect_gpu_use(cluster_at(121))
    server.seen.clear()
    collect_gpu_use(cluster_at(123))
    assert Lease(GpuCollection.objects.all()).acquire(NO_REST)
    collect_gpu_use(cluster_at(124), NO_REST)
    assert server.seen == []


def test_a_cluster_that_is_not_being_polled_is_collected_right_after_its_next_poll(server):
    cluster = cluster_at(121)
    cluster.context = "prod"
    collect_gpu_use(cluster)
    assert server.seen == []
    cluster.polled_at = timezone.now()
    collect_gpu_use(cluster)
    assert server.seen


def test_load_waits_only_briefly_for_a_prometheus_that_hangs(server, monkeypatch, tmp_path):
    monkeypatch.setattr(collecting, "MAX_COMMAND_WAIT_SECONDS", 0.1)
    server.answer = FAULTS["hang"][0]
    (tmp_path / "dump").write_text(json.dumps(as_list([*gpu_queues(), gpu_job("nb")])))
    call_command("load", tmp_path / "dump", cluster="prod")
    assert "after 0.1 s" in GpuCollection.objects.get().error


def test_the_url_gives_a_path_parameters_and_a_password(server):
    error_after_collecting()
    path, authorization = server.seen[0]
    assert path.startswith("/a/api/v1/query?key=hunter3&")
    assert authorization == "Basic bWU6aHVudGVyMg=="


def test_tls_needs_the_ca_and_the_token_is_read_anew(settings, tmp_path):
    token, authority = tmp_path / "token", tmp_path / "ca.crt"
    authority.write_bytes(AUTHORITY.pem)
    with Listener(ScriptedHandler, SERVER.server_context(tmp_path)) as server:
        server.answer = sends(success())
        settings.PROMETHEUS_URL = {"": f"https://127.0.0.1:{server.port}"}
        settings.PROMETHEUS_TOKEN_FILE = {"prod": str(token)}
        assert "TOKEN_FILE cannot be read" in error_after_collecting(121)
        token.write_text("first\r\n", "utf-8-sig")
        assert "No secure connection" in error_after_collecting(122)
        settings.PROMETHEUS_CA_FILE = {"": str(authority)}
        assert error_after_collecting(123) == ""
        token.write_text("second")
        reached, missing = check_prometheus(cluster_at(124))
    assert (server.seen[0][1], server.seen[-1][1]) == ("Bearer first", "Bearer second")
    assert "over verified TLS, and takes the token" in reached.text
    assert "no recent series" in missing.text


@pytest.mark.django_db(transaction=True)
def test_the_poll_command_succeeds_though_prometheus_fails(server, fake, settings, capsys):
    settings.CONTEXTS, server.answer = {"prod": "prod"}, sends(b"", 503)
    call_command("poll")
    assert "workloads" in capsys.readouterr().out
    assert "status 503" in GpuCollection.objects.get(cluster__error="").error
