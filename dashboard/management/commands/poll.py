from argparse import ArgumentParser
from concurrent.futures import as_completed
from datetime import timedelta
from typing import Any

from django.core.management import CommandError
from django.db import connection

from dashboard.actions.timers import run_due_actions
from dashboard.background.periodic import collect_all_gpu_use
from dashboard.collect.clusters import PollTarget, enrol, poll_targets
from dashboard.collect.poll import BUDGET_SECONDS, poll
from dashboard.kube.errors import KubeError
from dashboard.kube.threads import in_thread
from dashboard.management.base import DatabaseCommand, add_context_argument, add_namespace_argument
from dashboard.models import Cluster, Queue, Workload


class Command(DatabaseCommand):
    help = "Polls each cluster once, all at the same time, then exits; non-zero if one failed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_context_argument(parser)
        add_namespace_argument(parser)

    def run(self, **options: Any) -> None:
        polls = {in_thread(_poll, target): target for target in poll_targets(options["context"])}
        polled, failures = [], []
        for future in as_completed(polls):
            try:
                polled.append(future.result())
                self._report(polled[-1])
            except KubeError as error:
                failures.append(f"{polls[future].name}: {error}")
        collect_all_gpu_use(polled, is_command=True)
        if failures:
            raise CommandError("\n".join(failures))

    def _report(self, cluster: Cluster) -> None:
        queues = Queue.objects.filter(cluster=cluster, deleted_at=None).count()
        workloads = Workload.objects.filter(cluster=cluster, deleted_at=None).count()
        self.stdout.write(f"{cluster}: {queues} cohorts and queues, {workloads} workloads.")
        self.stdout.flush()
        self.note_faults(cluster)


def _poll(target: PollTarget) -> Cluster:
    try:
        cluster = enrol(target)
        if not poll(cluster, wait=timedelta(seconds=BUDGET_SECONDS)):
            raise KubeError("another process keeps polling it.")
        run_due_actions(cluster)
    finally:
        connection.close()
    if cluster.error:
        raise KubeError(cluster.error)
    return cluster
