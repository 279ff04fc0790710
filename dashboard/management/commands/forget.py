from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.db import transaction

from dashboard.management.base import DatabaseCommand
from dashboard.models import AuditEntry, Cluster


class Command(DatabaseCommand):
    help = "Deletes all that is stored of a cluster, with its history. The cluster is not touched."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("cluster")
        parser.add_argument("--with-audit", action="store_true", help="its audit entries too")

    @transaction.atomic
    def run(self, **options: Any) -> None:
        clusters = {cluster.name: cluster for cluster in Cluster.objects.order_by("name")}
        cluster = clusters.get(options["cluster"])
        if cluster is None:
            raise CommandError(f"No such cluster. Stored: {', '.join(clusters) or 'none'}.")
        entries = AuditEntry.objects.filter(cluster=cluster)
        if entries.exists() and not options["with_audit"]:
            raise CommandError(f"{cluster} has audit entries. Add --with-audit to delete them too.")
        entries.delete()
        cluster.delete()
        self.stdout.write(f"Forgot {cluster}.")
