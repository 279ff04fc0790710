from argparse import ArgumentParser
from contextlib import suppress
from threading import Event
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from dashboard.demo.launch import simulated_clusters
from dashboard.management.base import DatabaseCommand, port_number


class Command(DatabaseCommand):
    help = "Rebuilds the demo's data, and runs its simulated clusters for other processes to poll."
    always_migrates = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        text = "the name that they reach them by"
        parser.add_argument("--host", default="127.0.0.1", metavar="H", help=text)
        text = "of the first cluster; the other takes a free one. Default: %(default)s"
        parser.add_argument("--port", default=8001, type=port_number, metavar="N", help=text)

    def handle(self, *arguments: Any, **options: Any) -> None:
        if not settings.DEMO:
            raise CommandError("Set QUEUEDECK_DEMO=true, here and for the processes that poll it.")
        super().handle(*arguments, **options)

    def run(self, **options: Any) -> None:
        host, port = options["host"], options["port"]
        with suppress(KeyboardInterrupt), simulated_clusters(host, port) as urls:
            for name, url in urls.items():
                self.note(f"The simulated cluster {name} is at {url}.")
            self.note(f"Their kubeconfig is at {settings.KUBECONFIG}.")
            Event().wait()
