"""Starts the simulated cluster, with the demo's data made anew."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from threading import Event, Thread

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from dashboard.demo.controller import Controller
from dashboard.demo.past import WEEK, store_past
from dashboard.demo.server import ApiServer, kinds_of
from dashboard.kube.errors import NotConfigured
from dashboard.models import AuditEntry, Cluster

NAME = "demo"
CONTEXT = "queuedeck-simulated"
_WARM_UP = timedelta(hours=12)  # So that history does not begin with an empty cluster.


@contextmanager
def simulated_cluster(host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Gives its URL. The demo's kubeconfig leads there."""
    if Cluster.objects.exclude(context=CONTEXT).filter(~Q(context="") | Q(name=NAME)).exists():
        raise NotConfigured(
            "This database holds a real cluster. Give the demo a database of its own."
        )
    today = timezone.now()
    controller = Controller(today - WEEK - _WARM_UP, today)
    try:
        server = ApiServer((host, port), controller.store, kinds_of("kueue"))
    except OSError as error:
        raise NotConfigured(f"Cannot listen on {host} port {port}: {error.strerror}.") from error
    stop = Event()
    with server:
        with transaction.atomic():
            AuditEntry.objects.filter(queue__cluster__name=NAME).delete()
            Cluster.objects.filter(name=NAME).delete()
            store_past(Cluster.objects.create(name=NAME, context=CONTEXT), controller, today)
        Path(settings.KUBECONFIG).write_text(server.kubeconfig(CONTEXT))
        Thread(target=server.serve_forever, daemon=True).start()
        Thread(target=_keep_running, args=(controller, stop), daemon=True).start()
        try:
            yield server.url
        finally:
            stop.set()
            server.shutdown()


def _keep_running(controller: Controller, stop: Event) -> None:
    while not stop.wait(1):
        controller.run_until(timezone.now())
