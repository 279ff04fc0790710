"""As much of the Kubernetes HTTP API as Queuedeck uses."""

import json
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dashboard.demo import surroundings
from dashboard.demo.kueue import policies
from dashboard.demo.owners import written_by
from dashboard.demo.patches import patched
from dashboard.demo.refusals import Refusal
from dashboard.demo.store import Json, Store, shelf
from dashboard.demo.webhooks import check_update
from dashboard.kube.kinds import NAMESPACE, Kind, api_path
from dashboard.schedulers.registry import SCHEDULERS

USER = "system:serviceaccount:queuedeck:demo"
_OBJECTS = re.compile(
    r"(/api/[^/]+|/apis/[^/]+/[^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+)(/status)?)?"
)
_MAX_BODY = 1 << 16
_LISTS_KEPT = 8


def kinds_of(*schedulers: str) -> dict[Kind, str]:
    """What a cluster with these schedulers serves, in which version."""
    kinds = [NAMESPACE]
    for scheduler in map(SCHEDULERS.__getitem__, schedulers):
        options = {option.name: option.default for option in scheduler.options}
        kinds += [source.kind for source in scheduler.sources]
        kinds += [right.kind for right in scheduler.actor.rights(options)]
    return {kind: kind.versions[0] for kind in kinds}


class ApiServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], store: Store, served: dict[Kind, str]) -> None:
        """`served` gives each kind's version."""
        super().__init__(address, Handler)
        self.store = store
        self.served = surroundings.KINDS | policies.KINDS | served
        self.token = secrets.token_urlsafe()
        self.unfinished_lists: dict[str, tuple[list[Json], int]] = {}
        self.url = f"http://{address[0]}:{self.server_port}"

    def unstored(self, kind: Kind, namespace: str) -> list[Json]:
        return surroundings.surroundings(self.store, kind, namespace)

    def kubeconfig(self, context: str) -> str:
        return kubeconfig_of({context: self})


def kubeconfig_of(servers: Mapping[str, ApiServer]) -> str:
    """By context. The first is the current one."""
    named = servers.items()
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": next(iter(servers)),
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": name}} for name in servers
            ],
            "clusters": [{"name": name, "cluster": {"server": each.url}} for name, each in named],
            "users": [{"name": name, "user": {"token": each.token}} for name, each in named],
        }
    )


def _is_selected(candidate: Json, query: dict[str, str]) -> bool:
    """It knows the terms KEY=VALUE and, of a label, KEY."""
    labels = candidate["metadata"].get("labels", {})
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.partition("=")
        if key not in labels or value not in ("", labels[key]):
            return False
    for term in filter(None, query.get("fieldSelector", "").split(",")):
        path, _, value = term.partition("=")
        found: Any = candidate
        for key in path.split("."):
            found = found.get(key, {})
        if found != value:
            return False
    return True


class Handler(BaseHTTPRequestHandler):
    server: ApiServer
    body: bytes
    protocol_version = "HTTP/1.1"  # A new connection and its thread cost as much as an answer.
    disable_nagle_algorithm = True  # Or a body waits 40 ms behind its headers.

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        try:
            self._read_body()
            self.answer(url.path, dict(parse_qsl(url.query)))
        except Refusal as refusal:
            self.send(refusal.status, refusal.code)
        except (ValueError, TypeError, AttributeError) as error:
            self.send(Refusal(400, str(error)).status, 400)

    do_POST = do_PATCH = do_GET

    def log_message(self, *_: Any) -> None:
        pass

    def send(self, document: Json, code: int = 200) -> None:
        data = json.dumps(document).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def stream(self, documents: Iterable[Json]) -> None:
        """It ends when its connection does."""
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Connection", "close")
        self.end_headers()
        for document in documents:
            self.wfile.write(json.dumps(document).encode() + b"\n")

    def answer(self, path: str, query: dict[str, str]) -> None:
        if path == "/readyz":
            return self.send({})
        if not secrets.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {self.server.token}".encode()
        ):
            raise Refusal(401, "Unauthorized")
        if path == "/version":
            return self.send({"gitVersion": "v1.34.0-simulated"})
        if path == "/apis/authentication.k8s.io/v1/selfsubjectreviews":
            return self.send({"status": {"userInfo": {"username": USER}}}, 201)
        if path == "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews":
            return self.send({"status": {"allowed": True}}, 201)
        if discovery := self._discovery(path):
            return self.send(discovery)
        served, namespace, name, subresource = self._route(path)
        kind = shelf(served.group, served.name)
        match self.command, bool(name):
            case "GET", False if query.get("watch") == "true":
                return self.stream(
                    self._watch(
                        kind,
                        int(query.get("resourceVersion", 0)),
                        int(query.get("timeoutSeconds", 60)),
                    )
                )
            case "GET", False:
                return self.send(self._list(served, namespace, query))
            case "GET", True:
                return self.send(self._get(served, namespace, name))
            case "PATCH", True:
                with self.server.store.lock:
                    old = self._get(served, namespace, name)
                    new = self._patch(kind, old, json.loads(self.body), of_status=bool(subresource))
                    if "managedFields" in old["metadata"]:
                        new = written_by(query.get("fieldManager", ""), old, new, datetime.now(UTC))
                    if "dryRun" not in query:
                        new = self.server.store.replace(new)
                return self.send(new)
            case "POST", False if kind == "Command":
                return self.send(
                    self._create(namespace, json.loads(self.body), "dryRun" in query), 201
                )
        raise Refusal(405, "the simulated cluster only reads, patches and takes Commands")

    def _read_body(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            refusal = Refusal(411, "the simulated cluster needs a body's Content-Length")
        elif int(length) > _MAX_BODY:
            refusal = Refusal(413, f"the simulated cluster takes up to {_MAX_BODY} bytes")
        else:
            self.body = self.rfile.read(int(length))
            return
        self.close_connection = True  # Or the body would be read as the next request.
        raise refusal

    def _discovery(self, path: str) -> Json | None:
        served = self.server.served
        if path == "/apis":
            groups: dict[str, dict[str, Json]] = {}
            for kind, version in served.items():
                groups.setdefault(kind.group, {})[version] = {
                    "groupVersion": f"{kind.group}/{version}",
                    "version": version,
                }
            listed = [
                {
                    "name": name,
                    "versions": [*versions.values()],
                    "preferredVersion": next(iter(versions.values())),
                }
                for name, versions in groups.items()
                if name
            ]
            return {"kind": "APIGroupList", "groups": listed}
        resources = [
            {"name": kind.plural, "kind": kind.name, "namespaced": kind.namespaced}
            for kind, version in served.items()
            if path == api_path(kind.group, version)
        ]
        return {"kind": "APIResourceList", "resources": resources} if resources else None

    def _route(self, path: str) -> tuple[Kind, str, str, str]:
        if match := _OBJECTS.fullmatch(path):
            api, namespace, plural, name, subresource = map(unquote, match.groups(""))
            for kind, version in self.server.served.items():
                if (api, plural) == (api_path(kind.group, version), kind.plural):
                    return kind, namespace, name, subresource
        raise Refusal(404, "the server could not find the requested resource")

    def _get(self, kind: Kind, namespace: str, name: str) -> Json:
        if stored := self.server.store.get(shelf(kind.group, kind.name), namespace, name):
            return stored
        for each in self.server.unstored(kind, namespace):
            if each["metadata"]["name"] == name:
                return each
        raise Refusal(404, f'{kind.full_plural} "{name}" not found')

    def _list(self, kind: Kind, namespace: str, query: dict[str, str]) -> Json:
        unfinished = self.server.unfinished_lists
        if "continue" not in query:
            items, version = self.server.store.all(shelf(kind.group, kind.name))
            stored = {each["metadata"]["uid"] for each in items}
            unstored = self.server.unstored(kind, namespace)
            items += [each for each in unstored if each["metadata"]["uid"] not in stored]
            items = [
                each
                for each in items
                if namespace in ("", each["metadata"].get("namespace"))
                and _is_selected(each, query)
            ]
        elif rest := unfinished.pop(query["continue"], None):
            items, version = rest
        else:
            raise Refusal(410, "the continue token has expired")
        limit, token = int(query.get("limit", 0)) or len(items), ""
        if len(items) > limit:
            unfinished[token := secrets.token_hex()] = items[limit:], version
            for old in list(unfinished)[:-_LISTS_KEPT]:
                unfinished.pop(old, None)
        return {
            "kind": f"{kind.name}List",
            "metadata": {"resourceVersion": str(version), "continue": token},
            "items": items[:limit],
        }

    def _watch(self, kind: str, version: int, seconds: int) -> Iterable[Json]:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            events = self.server.store.events_after(kind, version, left)
            if events is None:
                yield {"type": "ERROR", "object": Refusal(410, "too old resource version").status}
                return
            for event in events:
                version = event.version
                yield {"type": event.type, "object": event.object}

    def _create(self, namespace: str, new: Json, is_dry: bool) -> Json:
        metadata = new.get("metadata", {})
        name = metadata.get("generateName", "") + secrets.token_hex(3)
        new |= {"kind": "Command", "metadata": metadata | {"namespace": namespace, "name": name}}
        if not is_dry:
            self.server.store.put(new)
        return new

    def _patch(self, kind: str, old: Json, patch: Any, *, of_status: bool) -> Json:
        new = patched(old, self.headers.get_content_type(), patch, of_status=of_status)
        if not of_status:  # The webhooks do not see that subresource.
            check_update(self.server.store, kind, old, new)
        return new
