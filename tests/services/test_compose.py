"""Runs the commands of docker-compose.yml as local processes. No image is built here."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.processes import ROOT, Installation, Site, free_port, program, until

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout)[
        "services"
    ]


def test_every_service_has_a_health_check_and_only_loopback_is_published(services):
    assert set(services) == {"web", "worker", "beat", "redis", "postgres", "cluster"}
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert [
        port["host_ip"] for service in services.values() for port in service.get("ports", [])
    ] == ["127.0.0.1"]
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text()


def test_its_commands_are_the_whole_demo(services, tmp_path, database_url, redis_url):
    web, cluster = str(free_port()), str(free_port())
    words = {"cluster": "127.0.0.1", "0.0.0.0": "127.0.0.1", "8000": web, "8001": cluster}
    parts = {
        "postgres://queuedeck@postgres:5432/queuedeck": database_url,
        "redis://redis:6379": redis_url,
        "cluster:8001": f"127.0.0.1:{cluster}",
        "127.0.0.1:8000": f"127.0.0.1:{web}",
        "/data": str(tmp_path / "data"),
    }

    def local(text):
        found = next((part for part in parts if part in text), None)
        return text.replace(found, parts[found]) if found else words.get(text, text)

    def installation(name):
        return Installation(
            tmp_path,
            **{key: local(value) for key, value in services[name].get("environment", {}).items()},
        )

    def is_healthy(name):
        form, *check = map(local, services[name]["healthcheck"]["test"])
        command = ["sh", "-c", *check] if form == "CMD-SHELL" else check
        return (
            subprocess.run(
                command, env=installation(name).environment, cwd=tmp_path, capture_output=True
            ).returncode
            == 0
        )

    healthy = set()
    with ExitStack() as stack:
        for name in ("postgres", "redis", "cluster", "web", "worker", "beat"):
            assert set(services[name].get("depends_on", {})) <= healthy
            if "build" in services[name]:
                assert not is_healthy(name)
                stack.enter_context(
                    installation(name).start(
                        *map(local, services[name]["command"]), log=f"{name}.log"
                    )
                )
            until(lambda name=name: is_healthy(name), pause=2)  # Each check starts a program.
            healthy.add(name)

        site = Site(f"http://127.0.0.1:{web}")
        site.token = installation("web").run("token", "ci", "--role", "admin").stdout.strip()
        first = {row["name"]: row["polled_at"] for row in site.rows("clusters")}
        assert set(first) == {"demo", "demo-volcano"}
        until(lambda: all(row["polled_at"] > first[row["name"]] for row in site.rows("clusters")))
        (vision,) = site.rows("cluster-queues/?name=vision")
        assert site.request(f"{vision['url']}actions/", action="pause", reason="test").status == 200
        assert site.request(vision["url"]).json()["state"] == "paused"
        (mapping,) = site.rows("cluster-queues/?name=mapping")
        assert site.request(f"{mapping['url']}actions/", action="open", reason="test").status < 300
        until(lambda: site.request(mapping["url"]).json()["state"] == "open")
        assert "Sign in as an admin" in site.request("/sign-in/").data.decode()
