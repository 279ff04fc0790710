"""A filled API server: what it holds, and how it is read with no work done on the answers."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.scale.clusters.manifests import Manifests
from benchmarks.scale.clusters.teams import Team
from benchmarks.scale.processes import Cost, Failure, bare_environment, metered
from benchmarks.servers.control_plane import KINDS, ControlPlane
from benchmarks.servers.programs import program, until
from dashboard.kube.kinds import Kind
from dashboard.schedulers.registry import SCHEDULERS

PAGE_SIZE = 500
_CONTINUE = re.compile(rb'"continue":"([^"]+)"')
_FROM_ETCD = re.compile(r"^apiserver_storage_list_fetched_objects_total\S* (\S+)$", re.MULTILINE)


@dataclass
class Cluster:
    plane: ControlPlane
    manifests: Manifests
    teams: int
    team: Callable[[int], Team]  # The same object each time, which a churn keeps up to date.

    @property
    def kinds(self) -> list[Kind]:
        """Those that a poll lists."""
        sources = SCHEDULERS[self.manifests.scheduler].sources
        return [source.kind for source in sources if not source.named_by]

    def count(self, kind: str) -> int:
        page = self.plane.call("GET", f"{_path(KINDS[kind])}?limit=1")
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def wait_for_caches(self) -> None:
        for kind in self.kinds:
            until(partial(self._cached_version, kind), 600)

    def touch(self) -> None:
        """The server pages a kind from its cache only if it has changed in the last minutes."""
        patch = {"metadata": {"annotations": {"example.com/touched": str(time.time())}}}
        for kind in self.kinds:
            page = self.plane.call("GET", f"{_path(kind)}?limit=1")
            for each in page["items"]:
                typed = {"apiVersion": page["apiVersion"], "kind": kind.name} | each
                self.plane.send("PATCH", self.plane.path(typed), patch)

    def objects_read_from_etcd(self) -> int:
        """By all lists since the server started."""
        counts = _FROM_ETCD.findall(self.plane.send("GET", "/metrics").decode())
        if not counts:
            raise Failure("This API server's metrics do not tell what it reads from etcd.")
        return round(sum(map(float, counts)))

    def raw_pages(self, kind: Kind) -> Iterator[bytes]:
        """From the cache, with no gzip."""
        version = self._cached_version(kind)
        query = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        while True:
            path = f"{_path(kind)}?limit={PAGE_SIZE}&{urlencode(query)}"
            yield (page := self.plane.send("GET", path))
            # A list's own metadata comes first for a built-in kind, and last for a custom one.
            if not (token := _CONTINUE.search(page[:1000] + page[-1000:])):
                return
            query = {"continue": token[1].decode()}

    def kubectl(self, kinds: str, output: Path | None = None) -> Cost:
        command = [program("kubectl"), "get", kinds, "-A", "-o", "json"]
        own = {"KUBECONFIG": str(self.plane.kubeconfig())}
        return metered(command, bare_environment(self.plane.folder) | own, output)

    def _cached_version(self, kind: Kind) -> str:
        path = _path(kind, "default" * kind.namespaced)
        page = self.plane.call("GET", f"{path}?resourceVersion=0&fieldSelector=metadata.name=none")
        return str(page["metadata"]["resourceVersion"])


def _path(kind: Kind, namespace: str = "") -> str:
    return kind.collection_path(kind.versions[0], namespace)
