from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from dashboard.collect.history.retention import tidy
from dashboard.management.base import DatabaseCommand
from dashboard.models import Cluster


class Command(DatabaseCommand):
    help = "Folds history into hours, and forgets what is past retention, as `serve` does itself."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="the demo's history")

    def run(self, **options: Any) -> None:
        busy = []
        for cluster in Cluster.objects.order_by("name"):
            if tidy(cluster):
                self.stdout.write(f"{cluster}: tidy.")
            else:
                busy.append(cluster.name)
        if busy:
            raise CommandError(f"Another process is tidying {', '.join(busy)}.")
