"""Runs real etcd, kube-apiserver, PostgreSQL and Redis, on loopback."""

import json
import subprocess
from contextlib import contextmanager

from benchmarks.servers.control_plane import ControlPlane
from benchmarks.servers.programs import postgres_launch, redis_launch
from tests.support.processes import Service, free_port, program, running


def _service(port, launch, log, is_ready=None):
    is_ready = is_ready or (lambda said: launch.greeting in said)
    options = {"cwd": launch.folder, "user": launch.user}
    return Service(port, launch.command, log, is_ready, launch.stop, **options)


def _skip_without(*programs):
    for name in programs:
        program(name)


def redis_service(folder):
    _skip_without("redis-server")
    port = free_port()
    return _service(port, redis_launch(folder, port), folder / "redis.log")


@contextmanager
def redis(folder):
    with redis_service(folder) as service:
        yield service.port


@contextmanager
def redis_with_tls(folder):
    """Give its port and its certificate, which is for 127.0.0.1 alone and is its own CA."""
    _skip_without("redis-server")
    port, certificate, key = free_port(), folder / "redis.crt", folder / "redis.key"
    request = "req -x509 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    make = [program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(make, check=True, capture_output=True)
    launch = redis_launch(folder, 0)
    launch.command.extend(["--tls-port", port, "--tls-auth-clients", "no"])
    launch.command.extend(["--tls-cert-file", certificate, "--tls-key-file", key])
    with _service(port, launch, folder / "redis.log"):
        yield port, certificate


@contextmanager
def postgres(folder):
    with postgres_service(folder) as service:
        yield service.port


@contextmanager
def postgres_service(folder):
    _skip_without("initdb", "postgres")
    port = free_port()
    with (
        postgres_launch(port, "-c", "fsync=off") as launch,
        _service(port, launch, folder / "postgres.log") as service,
    ):
        yield service


class AuditedPlane(ControlPlane):
    def patches_by(self, agent):
        """Return the paths of the agent's patches that were no dry run, from the audit log."""
        events = map(json.loads, (self.folder / "audit.log").read_text().splitlines())
        sent = (event["requestURI"] for event in events if event["userAgent"] == agent)
        return [uri.partition("?")[0] for uri in sent if "dryRun" not in uri]


@contextmanager
def control_plane(folder):
    _skip_without("etcd", "kube-apiserver", "openssl")
    rule = {"level": "Metadata", "verbs": ["patch"], "omitStages": ["ResponseComplete"]}
    (folder / "audit.json").write_text(
        json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]})
    )
    plane = AuditedPlane(folder, free_port())
    etcd, apiserver = plane.launches(
        free_port(), "--audit-policy-file=audit.json", "--audit-log-path=audit.log"
    )
    log = folder / "apiserver.log"
    plane.apiserver = _service(plane.port, apiserver, log, lambda _: plane.is_ready())
    with running(etcd.command, folder / "etcd.log", etcd.stop, cwd=folder), plane.apiserver:
        yield plane
