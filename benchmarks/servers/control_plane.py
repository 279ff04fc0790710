"""Sets up etcd and kube-apiserver, with no controller.

RBAC is on, and so is the admission plugin for owner references that OpenShift enables.
"""

import json
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import urllib3

from benchmarks.servers.programs import LaunchSpec, free_port, program, until
from dashboard.demo.server import served_kinds
from dashboard.kube.kinds import Kind

Json = dict[str, Any]

KINDS = {kind.name: kind for kind in served_kinds("kueue", "volcano")}
_CERTIFICATE = """
    req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=test -keyout server.key -out server.crt
    -addext subjectAltName=IP:127.0.0.1
"""
_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}


class ControlPlane:
    """Its tokens are `admin`, and `reader`, who has no rights until some are bound.

    Only the certificate in its folder is trusted, so no other server is ever written to."""

    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.port = folder, port
        self.url = f"https://127.0.0.1:{port}"
        self.certificate = folder / "server.crt"
        self._pool = urllib3.PoolManager(
            ca_certs=self.certificate, retries=urllib3.Retry(10, allowed_methods=None), maxsize=8
        )

    def launches(self, etcd_port: int, *apiserver_flags: str) -> tuple[LaunchSpec, LaunchSpec]:
        """Return how to start etcd and the API server."""
        openssl = [program("openssl"), *_CERTIFICATE.split()]
        subprocess.run(openssl, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(
            "admin,the-cluster-admin,1,system:masters\nreader,the-reader,2\n"
        )
        clients, peers = (f"http://127.0.0.1:{port}" for port in (etcd_port, free_port()))
        etcd = f"""
            --data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}
            --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}
            --initial-cluster default={peers} --quota-backend-bytes 8000000000
        """.split()
        apiserver = f"""
            --etcd-servers {clients} --bind-address 127.0.0.1 --advertise-address 127.0.0.1
            --secure-port {self.port} --endpoint-reconciler-type none --authorization-mode RBAC
            --tls-cert-file server.crt --tls-private-key-file server.key
            --token-auth-file tokens.csv --client-ca-file server.crt
            --service-account-issuer https://127.0.0.1 --service-account-key-file server.key
            --service-account-signing-key-file server.key
            --enable-admission-plugins OwnerReferencesPermissionEnforcement
        """.split()
        apiserver += apiserver_flags
        return (
            LaunchSpec([program("etcd"), *etcd], self.folder, signal.SIGKILL),
            LaunchSpec([program("kube-apiserver"), *apiserver], self.folder, signal.SIGKILL),
        )

    def is_ready(self) -> bool:
        path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery"
        return bool(self.call("GET", path))

    def send(self, method: str, path: str, body: Json | None = None, token: str = "admin") -> bytes:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
        content = json.dumps(body) if body else None
        answer = self._pool.request(
            method, self.url + path, body=content, headers=headers, timeout=60
        )
        if answer.status >= 300:
            raise OSError(f"{method} {path}: {answer.status} {answer.data!r}")
        return answer.data

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        return json.loads(self.send(method, path, body))

    def path(self, manifest: Json, named: bool = True) -> str:
        metadata = manifest["metadata"]
        collection = KINDS[manifest["kind"]].collection_path(
            manifest["apiVersion"].rpartition("/")[2], metadata.get("namespace", "")
        )
        return f"{collection}/{metadata['name']}" if named else collection

    def create(self, *objects: Json) -> None:
        for manifest in objects:
            self.send("POST", self.path(manifest, named=False), manifest)

    def create_namespaces(self, *names: str) -> None:
        for name in names:
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def install(self, scheduler: str, *, old_versions: bool = True, status: bool = False) -> None:
        """Add CRDs with no schema. Without `status`, a status is written with its object."""
        kinds = [kind for kind in served_kinds(scheduler) if not kind.is_generic]
        self.define(kinds, old_versions=old_versions, status=status)

    def define(
        self, kinds: Sequence[Kind], *, old_versions: bool = True, status: bool = False
    ) -> None:
        shared = {"served": True, "schema": _SCHEMA}
        shared |= {"subresources": {"status": {}}} if status else {}
        for kind in kinds:
            spec = {
                "group": kind.group,
                "scope": "Namespaced" if kind.namespaced else "Cluster",
                "names": {"kind": kind.name, "plural": kind.plural},
                "versions": [
                    {"name": name, "storage": not rank, **shared}
                    for rank, name in enumerate(kind.versions)
                    if old_versions or not rank
                ],
            }
            # A group under k8s.io, such as Spark's, must say whether it was approved.
            approval = {"api-approved.kubernetes.io": "unapproved"}
            metadata = {"name": kind.full_plural, "annotations": approval}
            definition = {"metadata": metadata, "spec": spec}
            self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        until(lambda: all(map(self._serves, kinds)))

    def _serves(self, kind: Kind) -> bool:
        served = self.call("GET", f"/apis/{kind.group}/{kind.versions[0]}")["resources"]
        return any(resource["name"] == kind.plural for resource in served)

    def kubeconfig(
        self, token: str = "admin", user: Json | None = None, contexts: Sequence[str] = ("real",)
    ) -> Path:
        path = self.folder / f"kubeconfig-{token}"
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "current-context": contexts[0],
            "contexts": [
                {"name": name, "context": {"cluster": "real", "user": token}} for name in contexts
            ],
            "clusters": [{"name": "real", "cluster": cluster}],
            "users": [{"name": token, "user": {"token": token, **(user or {})}}],
        }
        path.write_text(json.dumps(config))
        return path
