from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management import CommandError

from dashboard.collect.poll import BUDGET_SECONDS, cluster_for, poll, targets
from dashboard.management.base import DatabaseCommand
from dashboard.models import Queue, Workload


class Command(DatabaseCommand):
    help = "Polls once, then exits; non-zero if that failed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--context", action="append", metavar="C", help="of the kubeconfig; repeatable"
        )

    def run(self, **options: Any) -> None:
        failures = []
        for target in targets(options["context"]):
            cluster = cluster_for(target)
            if not poll(cluster, wait=timedelta(seconds=BUDGET_SECONDS)):
                failures.append(f"{cluster}: another process keeps polling it.")
            elif cluster.error:
                failures.append(f"{cluster}: {cluster.error}")
            else:
                queues = Queue.objects.filter(cluster=cluster, deleted_at=None).count()
                workloads = Workload.objects.filter(cluster=cluster, deleted_at=None).count()
                self.stdout.write(f"{cluster}: {queues} cohorts and queues, {workloads} workloads.")
                for warning in cluster.warnings:
                    self.note(f"{cluster}: {warning}")
                self.note_unreadable(cluster)
        if failures:
            raise CommandError("\n".join(failures))
