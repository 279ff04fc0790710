"""Starts the simulated clusters, with the demo's data made anew."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from threading import Event, Thread

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from dashboard.demo.clusters import CLUSTERS, Controller, DemoCluster
from dashboard.demo.gpu_use.past import store_past_gpu_use
from dashboard.demo.objects import system_objects
from dashboard.demo.past import HISTORY, store_past
from dashboard.demo.prices import store_prices
from dashboard.demo.server import ApiServer, build_kubeconfig, served_kinds
from dashboard.demo.store import Store
from dashboard.kube.errors import NotConfigured
from dashboard.models import AuditEntry, Cluster
from dashboard.schedulers.registry import SCHEDULERS

_NAMES = [demo.name for demo in CLUSTERS]
_WARM_UP = timedelta(hours=12)  # Without it, history would begin with an empty cluster.


@contextmanager
def simulated_clusters(host: str = "127.0.0.1", port: int = 0) -> Iterator[dict[str, str]]:
    """Run the clusters, write their kubeconfig, and yield their URLs by name.

    The first listens on `port`, and the others on any free one."""
    non_demo = Cluster.objects.exclude(context__in=[demo.context for demo in CLUSTERS])
    if non_demo.filter(~Q(context="") | Q(name__in=_NAMES)).exists():
        advice = "Give the demo a database of its own."
        raise NotConfigured(f"This database holds a real cluster. {advice}")
    today = timezone.now()
    start = today - HISTORY - _WARM_UP
    controllers = {demo: demo.controller(start, today) for demo in CLUSTERS}
    with ExitStack() as stack:
        servers = {}
        for demo, controller in controllers.items():
            servers[demo] = stack.enter_context(_listen(demo, controller.store, host, port))
            port = 0
        with transaction.atomic():
            AuditEntry.objects.filter(cluster__name__in=_NAMES).delete()
            Cluster.objects.filter(name__in=_NAMES).delete()
            for demo, controller in controllers.items():
                cluster = Cluster.objects.create(name=demo.name, context=demo.context)
                store_past(cluster, SCHEDULERS[demo.scheduler], controller, today)
                store_past_gpu_use(cluster, controller.store, start, today)
                store_prices(cluster, demo.scheduler, today)
        by_context = {demo.context: server for demo, server in servers.items()}
        Path(settings.KUBECONFIG).write_text(build_kubeconfig(by_context))
        _serve_prometheus(servers)
        stop = Event()
        for demo, server in servers.items():
            controllers[demo].run_until(timezone.now())  # Storing the past has taken a while.
            Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            Thread(target=_keep_running, args=(controllers[demo], stop), daemon=True).start()
        stack.callback(stop.set)
        yield {demo.name: server.url for demo, server in servers.items()}


def _listen(demo: DemoCluster, store: Store, host: str, port: int) -> ApiServer:
    for system_object in system_objects(SCHEDULERS[demo.scheduler]):
        store.put(system_object)
    try:
        return ApiServer((host, port), store, served_kinds(demo.scheduler))
    except OSError as error:
        raise NotConfigured(f"Cannot listen on {host} port {port}: {error.strerror}.") from error


def _serve_prometheus(servers: Mapping[DemoCluster, ApiServer]) -> None:
    """Make the first server the Prometheus of all, and tell this and later processes its URLs.

    Only that server can keep its port, and so its URLs, when the clusters are restarted."""
    first = next(iter(servers.values()))
    first.monitored = {demo.name: server.store for demo, server in servers.items()}
    settings.PROMETHEUS_URL = {name: f"{first.url}/prometheus/{name}" for name in first.monitored}
    Path(settings.DEMO_PROMETHEUS_FILE).write_text(json.dumps(settings.PROMETHEUS_URL))


def _keep_running(controller: Controller, stop: Event) -> None:
    while not stop.wait(1):
        controller.run_until(timezone.now())
