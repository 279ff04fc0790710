import signal
from argparse import ArgumentParser
from contextlib import suppress
from threading import Event
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from dashboard.demo.launch import simulated_cluster
from dashboard.management.base import DatabaseCommand, port_number


class Command(DatabaseCommand):
    help = "Rebuilds the demo's data, and runs its simulated cluster for other processes to poll."
    always_migrates = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", metavar="H", help="the name that they reach it by"
        )
        parser.add_argument(
            "--port", default=8001, type=port_number, metavar="N", help="default: %(default)s"
        )

    def handle(self, *arguments: Any, **options: Any) -> None:
        if not settings.DEMO:
            raise CommandError("Set QUEUEDECK_DEMO=true, here and for the processes that poll it.")
        super().handle(*arguments, **options)

    def run(self, **options: Any) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with (
            suppress(KeyboardInterrupt),
            simulated_cluster(options["host"], options["port"]) as url,
        ):
            self.note(
                f"The simulated cluster is at {url}, and its kubeconfig at {settings.KUBECONFIG}."
            )
            Event().wait()
