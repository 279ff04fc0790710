"""Tests how a process reads the environment, and `queuedeck serve` behind a proxy."""

import http.client
import json
import os
import re
import subprocess

import pytest
import urllib3

from tests.support.processes import Installation, Site, free_port, until

pytestmark = pytest.mark.services


def test_a_bad_setting_stops_start_up_with_that_line_alone(tmp_path):
    failed = Installation(tmp_path, DATABASE_URL="mysql://me:hunter2@127.0.0.1/x").run(
        "poll", check=False
    )

    (line,) = failed.stderr.splitlines()
    assert (failed.returncode, "DATABASE_URL" in line, "hunter2" in line) == (1, True, False)


def test_djangos_deployment_checks_are_clean_behind_tls_and_only_there(tmp_path):
    def check(url):
        installed = Installation(tmp_path, QUEUEDECK_URL=url)
        return installed.run("check", "--deploy", "--fail-level", "WARNING", check=False)

    assert check("https://queues.example.com").returncode == 0
    assert "SESSION_COOKIE_SECURE" in check("http://queues.example.com").stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("proxied"), free_port()
    installed = Installation(
        folder,
        QUEUEDECK_URL="https://example.com/queues/",
        QUEUEDECK_TRUSTED_PROXIES="127.0.0.1",
        QUEUEDECK_LOG_FORMAT="json",
        QUEUEDECK_POLL_SECOND=5,
    )
    with installed.start("queuedeck", "serve", "--port", port, log="serve.log"):
        site = Site(f"http://127.0.0.1:{port}", log=folder / "serve.log")
        until(lambda: site.request("/readyz").status == 200)
        yield site


def proxied(site, path, scheme="https"):
    headers = {"Host": "example.com", "X-Forwarded-Proto": scheme}
    return urllib3.request("GET", site.url + path, headers=headers, redirect=False)


@pytest.mark.parametrize("prefix", ["/queues", ""], ids=["passed on", "stripped"])
def test_it_works_under_a_path_prefix(site, prefix):
    page = proxied(site, f"{prefix}/sign-in/")
    links = re.findall(r'(?:href|src|action)="(/[^"#]*)', page.data.decode())

    assert {proxied(site, prefix + link.removeprefix("/queues")).status for link in links} <= {
        200,
        302,
    }
    assert {link.split("/")[1] for link in links} == {"queues"}
    assert proxied(site, f"{prefix}/audit/").headers["Location"] == (
        "/queues/sign-in/?next=/queues/audit/"
    )
    assert {"Secure", "Path=/queues"} <= set(page.headers["Set-Cookie"].split("; "))


def test_plain_http_is_sent_to_https(site):
    assert proxied(site, "/queues/audit/", "http").headers["Location"] == (
        "https://example.com/queues/audit/"
    )
    assert "max-age=31536000" in proxied(site, "/sign-in/").headers["Strict-Transport-Security"]


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [("Content-Length", 9 << 20, 413), ("X", "x" * 70_000, 431)],
    ids=["body", "headers"],
)
def test_a_request_past_a_limit_is_refused_unread(site, header, value, status):
    connection = http.client.HTTPConnection(site.url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/api/v1/fit/", headers={header: value})

    assert connection.getresponse().status == status


def test_json_logs_have_no_sign_in_link_and_name_a_misspelt_setting(site):
    messages = [json.loads(line)["message"] for line in site.log.read_text().splitlines()]

    assert not [message for message in messages if "/sign-in/" in message]
    assert messages[0].endswith("Is it meant to be QUEUEDECK_POLL_SECONDS?")


@pytest.mark.parametrize("command", ["lint --rules", "tidy --help"])
def test_output_that_nobody_reads_ends_without_a_traceback(tmp_path, command):
    reader, writer = os.pipe()
    os.close(reader)
    environment = Installation(tmp_path).environment
    environment.pop("PYTHONUNBUFFERED", None)  # argparse ignores a write that fails at once.

    with os.fdopen(writer, "w") as gone:
        done = subprocess.run(
            ["queuedeck", *command.split()], env=environment, stdout=gone, stderr=subprocess.PIPE
        )

    assert (done.returncode, done.stderr) == (141, b"")
