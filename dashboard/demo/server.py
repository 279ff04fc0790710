"""Serves as much of the HTTP APIs of Kubernetes and Prometheus as Queuedeck uses."""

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
from dashboard.demo.kueue import manifests
from dashboard.demo.store import Json, Store, kind_key
from dashboard.demo.webhooks import check_update
from dashboard.demo.writes import StatusError, apply_patch, with_managed_fields
from dashboard.kube.kinds import NAMESPACE, Kind, api_path
from dashboard.schedulers.registry import SCHEDULERS

USER = "system:serviceaccount:queuedeck:demo"
_API = r"(/api/[^/]+|/apis/[^/]+/[^/]+)"
_OBJECTS = re.compile(_API + r"(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+)(/status)?)?")
_PROMETHEUS = re.compile(r"/prometheus/([^/]+)/api/v1/(query|query_range)")
_MAX_BODY = 1 << 16
_LISTS_KEPT = 8


def served_kinds(*schedulers: str) -> dict[Kind, str]:
    """Return the kinds that a cluster with these schedulers serves, each with its version."""
    kinds = [NAMESPACE]
    for scheduler in (SCHEDULERS[name] for name in schedulers):
        options = {option.name: option.default for option in scheduler.options}
        kinds += [source.kind for source in scheduler.sources if not source.kind.real_name]
        kinds += [right.kind for right in scheduler.actor.rights(options)]
    return {kind: kind.versions[0] for kind in kinds}


class ApiServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], store: Store, served: dict[Kind, str]) -> None:
        super().__init__(address, Handler)
        self.store = store
        self.served = surroundings.KINDS | manifests.KINDS | served  # The version of each kind.
        self.token = secrets.token_urlsafe()
        self.unfinished_lists: dict[str, tuple[list[Json], int]] = {}  # By their continue token.
        self.monitored: dict[str, Store] = {}  # It is the Prometheus of these clusters, by name.
        self.url = f"http://{address[0]}:{self.server_port}"

    def unstored(self, kind: Kind, namespace: str) -> list[Json]:
        """Return the jobs or events that are made up whenever they are read."""
        return surroundings.surroundings(self.store, kind, namespace)

    def kubeconfig(self, context: str) -> str:
        return build_kubeconfig({context: self})


def build_kubeconfig(servers: Mapping[str, ApiServer]) -> str:
    """Return a kubeconfig for these servers by context. The first is the current context."""
    config: Json = {"apiVersion": "v1", "kind": "Config", "current-context": next(iter(servers))}
    config |= {"contexts": [], "clusters": [], "users": []}
    for name, server in servers.items():
        config["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
        config["clusters"].append({"name": name, "cluster": {"server": server.url}})
        config["users"].append({"name": name, "user": {"token": server.token}})
    return json.dumps(config)


def _is_selected(candidate: Json, namespace: str, query: dict[str, str]) -> bool:
    """Match the namespace and selectors. A term is KEY=VALUE or, for a label, only KEY."""
    if namespace not in ("", candidate["metadata"].get("namespace")):
        return False
    labels = candidate["metadata"].get("labels", {})
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.partition("=")
        if key not in labels or value not in ("", labels[key]):
            return False
    for term in filter(None, query.get("fieldSelector", "").split(",")):
        path, _, value = term.partition("=")
        actual: Any = candidate
        for key in path.split("."):
            actual = actual.get(key, {})
        if actual != value:
            return False
    return True


class Handler(BaseHTTPRequestHandler):
    server: ApiServer
    body: bytes
    protocol_version = "HTTP/1.1"  # A new connection and its thread cost as much as an answer.
    disable_nagle_algorithm = True  # Otherwise, a body waits 40 ms behind its headers.

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        try:
            self._read_body()
            self.answer(url.path, dict(parse_qsl(url.query)))
        except StatusError as refusal:
            self.send(refusal.status, refusal.code)
        except (ValueError, TypeError, AttributeError) as error:
            self.send(StatusError(400, str(error)).status, 400)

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
        """Send one document on each line. The end of the connection ends the answer."""
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Connection", "close")
        self.end_headers()
        for document in documents:
            self.wfile.write(json.dumps(document).encode() + b"\n")

    def answer(self, path: str, query: dict[str, str]) -> None:
        if path == "/readyz":
            return self.send({})
        if (match := _PROMETHEUS.fullmatch(path)) and match[1] in self.server.monitored:
            # This needs Django's models, and the benchmarks import this module without them.
            from dashboard.demo.gpu_use.prometheus import answer_query

            return self.send(answer_query(self.server.monitored[match[1]], match[2], query))
        authorization = self.headers.get("Authorization", "").encode()
        if not secrets.compare_digest(authorization, f"Bearer {self.server.token}".encode()):
            raise StatusError(401, "Unauthorized")
        if path == "/version":
            return self.send({"gitVersion": "v1.34.0-simulated"})
        if path == "/apis/authentication.k8s.io/v1/selfsubjectreviews":
            return self.send({"status": {"userInfo": {"username": USER}}}, 201)
        if path == "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews":
            return self.send({"status": {"allowed": True}}, 201)
        if discovery := self._discovery(path):
            return self.send(discovery)
        kind, namespace, name, subresource = self._route(path)
        match self.command, bool(name):
            case "GET", False if query.get("watch") == "true":
                version = int(query.get("resourceVersion", 0))
                return self.stream(self._watch(kind, version, int(query.get("timeoutSeconds", 60))))
            case "GET", False:
                return self.send(self._list(kind, namespace, query))
            case "GET", True:
                return self.send(self._get(kind, namespace, name))
            case "PATCH", True:
                with self.server.store.lock:
                    old = self._get(kind, namespace, name)
                    new = self._patch(kind, old, query, of_status=bool(subresource))
                return self.send(new)
            case "POST", False if kind.name == "Command":
                return self.send(self._create_command(namespace, "dryRun" in query), 201)
        raise StatusError(405, "the simulated cluster only reads, patches and takes Commands")

    def _read_body(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            refusal = StatusError(411, "the simulated cluster needs a body's Content-Length")
        elif int(length) > _MAX_BODY:
            refusal = StatusError(413, f"the simulated cluster takes up to {_MAX_BODY} bytes")
        else:
            self.body = self.rfile.read(int(length))
            return
        self.close_connection = True  # Otherwise, the body would be read as the next request.
        raise refusal

    def _discovery(self, path: str) -> Json | None:
        """Return the list of API groups or of one group's resources, if the path asks for it."""
        served = self.server.served
        if path == "/apis":
            groups: dict[str, Json] = {}
            for name, version in dict.fromkeys((kind.group, served[kind]) for kind in served):
                entry = {"groupVersion": f"{name}/{version}", "version": version}
                groups.setdefault(name, {"name": name, "versions": [], "preferredVersion": entry})
                groups[name]["versions"].append(entry)
            return {"kind": "APIGroupList", "groups": [groups[name] for name in groups if name]}
        resources = [
            {"name": kind.plural, "kind": kind.name, "namespaced": kind.namespaced}
            for kind, version in served.items()
            if path == api_path(kind.group, version)
        ]
        return {"kind": "APIResourceList", "resources": resources} if resources else None

    def _route(self, path: str) -> tuple[Kind, str, str, str]:
        """Return the kind, namespace, name and subresource that the path names."""
        if match := _OBJECTS.fullmatch(path):
            api, namespace, plural, name, subresource = map(unquote, match.groups(""))
            for kind, version in self.server.served.items():
                if (api, plural) == (api_path(kind.group, version), kind.plural):
                    return kind, namespace, name, subresource
        raise StatusError(404, "the server could not find the requested resource")

    def _get(self, kind: Kind, namespace: str, name: str) -> Json:
        if stored := self.server.store.get(kind_key(kind.group, kind.name), namespace, name):
            return stored
        for candidate in self.server.unstored(kind, namespace):
            if candidate["metadata"]["name"] == name:
                return candidate
        raise StatusError(404, f'{kind.full_plural} "{name}" not found')

    def _list(self, kind: Kind, namespace: str, query: dict[str, str]) -> Json:
        """Return one page of a list, and keep the other pages under a continue token."""
        unfinished = self.server.unfinished_lists
        if "continue" not in query:
            items, version = self.server.store.all(kind_key(kind.group, kind.name))
            stored_uids = {item["metadata"]["uid"] for item in items}
            unstored = self.server.unstored(kind, namespace)
            items += [item for item in unstored if item["metadata"]["uid"] not in stored_uids]
            items = [item for item in items if _is_selected(item, namespace, query)]
        elif remainder := unfinished.pop(query["continue"], None):
            items, version = remainder
        else:
            raise StatusError(410, "the continue token has expired")
        limit, token = int(query.get("limit", 0)) or len(items), ""
        if len(items) > limit:
            unfinished[token := secrets.token_hex()] = items[limit:], version
            for old_token in list(unfinished)[:-_LISTS_KEPT]:
                unfinished.pop(old_token, None)
        metadata = {"resourceVersion": str(version), "continue": token}
        return {"kind": f"{kind.name}List", "metadata": metadata, "items": items[:limit]}

    def _watch(self, kind: Kind, version: int, seconds: int) -> Iterable[Json]:
        end = time.monotonic() + seconds
        while (wait := end - time.monotonic()) > 0:
            events = self.server.store.events_after(kind_key(kind.group, kind.name), version, wait)
            if events is None:
                expired = StatusError(410, "too old resource version")
                yield {"type": "ERROR", "object": expired.status}
                return
            for event in events:
                version = event.version
                yield {"type": event.type, "object": event.object}

    def _create_command(self, namespace: str, is_dry: bool) -> Json:
        new: Json = json.loads(self.body)
        metadata = new.get("metadata", {})
        name = metadata.get("generateName", "") + secrets.token_hex(3)
        new |= {"kind": "Command", "metadata": metadata | {"namespace": namespace, "name": name}}
        if not is_dry:
            self.server.store.put(new)
        return new

    def _patch(self, kind: Kind, old: Json, query: dict[str, str], *, of_status: bool) -> Json:
        media_type, store = self.headers.get_content_type(), self.server.store
        new = apply_patch(old, media_type, json.loads(self.body), of_status=of_status)
        if not of_status:  # The webhooks do not see that subresource.
            check_update(store, kind_key(kind.group, kind.name), old, new)
        if "managedFields" in old["metadata"]:
            new = with_managed_fields(query.get("fieldManager", ""), old, new, datetime.now(UTC))
        return new if "dryRun" in query else store.replace(new)
