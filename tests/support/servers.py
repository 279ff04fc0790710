"""Real etcd, kube-apiserver, PostgreSQL and Redis, on loopback."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import urllib3

from dashboard.demo.server import kinds_of
from tests.support.processes import Service, free_port, program, running, until

KINDS = {kind.name: kind for kind in kinds_of("kueue", "volcano")}


def redis_service(folder):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    return Service(
        port, command, folder / "redis.log", lambda said: "Ready to accept" in said, cwd=folder
    )


@contextmanager
def redis(folder):
    with redis_service(folder) as service:
        yield service.port


@contextmanager
def postgres(folder):
    with postgres_service(folder) as service:
        yield service.port


@contextmanager
def postgres_service(folder):
    """Its user `queuedeck` needs no password."""
    port, initdb = free_port(), program("initdb")
    with tempfile.TemporaryDirectory() as data:
        options = {"cwd": data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(data, "nobody")
            options["user"] = "nobody"
        subprocess.run(
            [initdb, "-D", data, "-U", "queuedeck", "-A", "trust", "-E", "UTF8", "--no-sync"],
            check=True,
            capture_output=True,
            **options,
        )
        command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        log = folder / "postgres.log"
        with Service(
            port, command, log, lambda said: "ready to accept" in said, signal.SIGINT, **options
        ) as service:
            yield service


class ControlPlane:
    """Its tokens are `admin`, and `reader`, who has no rights until a test binds some."""

    def __init__(self, folder, port):
        self.folder = folder
        self.url = f"https://127.0.0.1:{port}"
        self.certificate = folder / "server.crt"
        self._pool = urllib3.PoolManager(
            ca_certs=self.certificate, retries=urllib3.Retry(10, allowed_methods=None), maxsize=8
        )

    def call(self, method, path, body=None):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin", "Content-Type": content_type}
        answer = self._pool.request(
            method, self.url + path, body=body and json.dumps(body), headers=headers, timeout=60
        )
        if answer.status >= 300:
            raise OSError(f"{method} {path}: {answer.status} {answer.data}")
        return answer.json()

    def patches_by(self, agent):
        """The paths of those that were no dry run, from the API server's audit log."""
        events = map(json.loads, (self.folder / "audit.log").read_text().splitlines())
        sent = (each["requestURI"] for each in events if each["userAgent"] == agent)
        return [uri.partition("?")[0] for uri in sent if "dryRun" not in uri]

    def path(self, of, named=True):
        metadata = of["metadata"]
        collection = KINDS[of["kind"]].collection_path(
            of["apiVersion"].rpartition("/")[2], metadata.get("namespace", "")
        )
        return f"{collection}/{metadata['name']}" if named else collection

    def create(self, *objects):
        for each in objects:
            self.call("POST", self.path(each, named=False), each)

    def create_namespaces(self, *names):
        self.create(
            *(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
                for name in names
            )
        )

    def install(self, scheduler):
        """Schemaless CRDs with no status subresource, so that a test writes a status directly."""
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        kinds = [kind for kind in kinds_of(scheduler) if not kind.is_built_in]
        for kind in kinds:
            spec = {
                "group": kind.group,
                "scope": "Namespaced" if kind.namespaced else "Cluster",
                "names": {"kind": kind.name, "plural": kind.plural},
                "versions": [
                    {"name": name, "served": True, "storage": not rank, "schema": schema}
                    for rank, name in enumerate(kind.versions)
                ],
            }
            definition = {"metadata": {"name": f"{kind.plural}.{kind.group}"}, "spec": spec}
            self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        until(lambda: all(map(self._serves, kinds)))

    def _serves(self, kind):
        served = self.call("GET", f"/apis/{kind.group}/{kind.versions[0]}")["resources"]
        return any(each["name"] == kind.plural for each in served)

    def kubeconfig(self, token="admin", user=None):
        path = self.folder / f"kubeconfig-{token}"
        config = {
            "current-context": "real",
            "contexts": [{"name": "real", "context": {"cluster": "real", "user": token}}],
            "clusters": [
                {
                    "name": "real",
                    "cluster": {"server": self.url, "certificate-authority": str(self.certificate)},
                }
            ],
            "users": [{"name": token, "user": {"token": token, **(user or {})}}],
        }
        path.write_text(json.dumps(config))
        return path


@contextmanager
def control_plane(folder: Path):
    etcd, apiserver, port = program("etcd"), program("kube-apiserver"), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    certificate = """
        req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout server.key -out server.crt
        -addext subjectAltName=IP:127.0.0.1
    """
    subprocess.run(
        [program("openssl"), *certificate.split()], cwd=folder, check=True, capture_output=True
    )
    (folder / "tokens.csv").write_text(
        "admin,the-cluster-admin,1,system:masters\nreader,the-reader,2\n"
    )
    rule = {"level": "Metadata", "verbs": ["patch"], "omitStages": ["ResponseComplete"]}
    (folder / "audit.json").write_text(
        json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]})
    )
    etcd_flags = f"""
        --data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}
        --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}
        --initial-cluster default={peers}
    """
    apiserver_flags = f"""
        --etcd-servers {clients} --bind-address 127.0.0.1 --advertise-address 127.0.0.1
        --secure-port {port} --endpoint-reconciler-type none --authorization-mode RBAC
        --tls-cert-file server.crt --tls-private-key-file server.key --token-auth-file tokens.csv
        --service-account-issuer https://127.0.0.1 --service-account-key-file server.key
        --service-account-signing-key-file server.key --client-ca-file server.crt
        --audit-policy-file audit.json --audit-log-path audit.log
    """
    plane = ControlPlane(folder, port)
    plane.apiserver = Service(
        port,
        [apiserver, *apiserver_flags.split()],
        folder / "apiserver.log",
        lambda _: plane.call(
            "GET", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery"
        ),
        signal.SIGKILL,
        cwd=folder,
    )
    with (
        running([etcd, *etcd_flags.split()], folder / "etcd.log", signal.SIGKILL, cwd=folder),
        plane.apiserver,
    ):
        yield plane
