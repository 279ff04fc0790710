from argparse import ArgumentParser
from collections.abc import Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from dashboard.collect.clusters import poll_targets
from dashboard.doctor import checks
from dashboard.doctor.checks import Check, CheckStatus, failed, has_failed, ok
from dashboard.doctor.clusters import check_cluster
from dashboard.doctor.gpu_use import check_prometheus
from dashboard.kube.errors import KubeError
from dashboard.kube.threads import in_thread
from dashboard.management import base
from dashboard.models import Cluster


class Command(base.DatabaseCommand):
    help = "Says what it can reach, read and do, and what is missing; non-zero if it cannot poll."

    def add_arguments(self, parser: ArgumentParser) -> None:
        base.add_context_argument(parser)
        base.add_namespace_argument(parser)
        parser.add_argument("--demo", action="store_true", help="check the demo, while it runs")

    def handle(self, *_: Any, **options: Any) -> None:
        """Run the checks. Unlike the other commands, this one goes on without a database."""
        if settings.DEMO and not Path(settings.KUBECONFIG).exists():
            raise CommandError("The demo is not running. Start it with `queuedeck serve --demo`.")
        base.narrow_to_namespace(options)
        self._failed: list[str] = []
        self._is_limited = False
        database = checks.check_database(self.prepare_database)
        off = "off. QUEUEDECK_ALLOW_ACTIONS or `serve --allow-actions` switches them on"
        actions = "on" if settings.ALLOW_ACTIONS else off
        services = [*checks.check_broker(), *checks.check_provider(), *checks.check_proxy()]
        self._show("Queuedeck", [database, *services, ok(f"Actions are {actions}.")])
        stored = {} if has_failed([database]) else Cluster.objects.in_bulk(field_name="name")
        try:
            chosen = poll_targets(options["context"])
        except KubeError as error:
            chosen = []
            self._show("Clusters", [failed(str(error))])
        polled = [*settings.CONTEXTS, *dict(chosen)]
        if misspelt := list(checks.check_cluster_names(polled, stored)):
            self._show("Settings", misspelt)
        futures = {}
        for name, context in chosen:
            cluster = stored.get(name)
            if cluster is None or cluster.namespace != settings.NAMESPACE:
                cluster = Cluster(name=name, context=context, namespace=settings.NAMESPACE)
            futures[in_thread(check_cluster, cluster, context)] = cluster
        for future in as_completed(futures):
            self._show(f"Cluster {futures[future]}", future.result())
        self._check_gpu_use([*futures.values(), *(row for row in stored.values() if row.is_dump)])
        if self._failed:
            raise CommandError(f"Polling cannot work. See FAILED under: {', '.join(self._failed)}.")
        limits = ", within the limits above" if self._is_limited else ""
        self.stdout.write(f"Polling can work{limits}.")

    def _check_gpu_use(self, clusters: Sequence[Cluster]) -> None:
        """Check each cluster's Prometheus or, if no cluster is known yet, the settings' own."""
        unstored = [Cluster(name=name) for name in settings.PROMETHEUS_URL]
        for cluster in {cluster.name: cluster for cluster in clusters or unstored}.values():
            if cluster.setting(settings.PROMETHEUS_URL):
                title = f"GPU use of {cluster}" if cluster.name else "GPU use"
                self._show(title, check_prometheus(cluster))

    def _show(self, title: str, results: Sequence[Check]) -> None:
        lines = (f"  {check.status:<8} {check.text}\n" for check in results)
        self.stdout.write(f"{title}\n{''.join(lines)}\n")
        self.stdout.flush()
        self._is_limited |= any(check.status == CheckStatus.LIMITED for check in results)
        if has_failed(results):
            self._failed.append(title)
