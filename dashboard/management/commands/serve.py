import logging
import socket
import sys
from argparse import ArgumentParser
from contextlib import ExitStack, suppress
from functools import partial
from ipaddress import ip_address
from threading import Thread
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import OperationalError

from dashboard import environment
from dashboard.accounts.sign_in import sign_in_path
from dashboard.accounts.users import get_or_create_user, set_role
from dashboard.background import periodic
from dashboard.background.periodic import TIDY_SECONDS, run_periodically, tidy_all
from dashboard.collect.clusters import PollTarget, enrol, poll_targets
from dashboard.demo.launch import simulated_clusters
from dashboard.kube.discovery import whoami
from dashboard.kube.errors import KubeError
from dashboard.management import base
from dashboard.models import Cluster, Role
from dashboard.serving.server import Server

logger = logging.getLogger(__name__)

FIRST_USER = "local-admin"


class Command(base.DatabaseCommand):
    help = "Serves the pages and the API. Without REDIS_URL, it also polls."

    def add_arguments(self, parser: ArgumentParser) -> None:
        source, add = parser.add_mutually_exclusive_group(), parser.add_argument
        text = "serve two simulated clusters, with their own data"
        source.add_argument("--demo", action="store_true", help=text)
        base.add_context_argument(source)
        base.add_namespace_argument(parser)
        add("--allow-actions", action="store_true", help="let admins change queues")
        add("--host", default="127.0.0.1", metavar="H", help="default: %(default)s")
        add("--port", default=8000, type=base.port_number, metavar="N", help="default: %(default)s")

    def execute(self, *arguments: Any, **options: Any) -> None:
        try:
            super().execute(*arguments, **options)
        except CommandError as error:
            if settings.LOG_FORMAT != "json":
                raise
            logger.error("%s", error)
            sys.exit(error.returncode)

    def run(self, **options: Any) -> None:
        refusal = "With REDIS_URL, Celery polls"
        if settings.REDIS_URL and options["context"]:
            raise CommandError(f"{refusal}: give beat QUEUEDECK_CONTEXTS in place of --context.")
        if settings.REDIS_URL and options["only_namespace"]:
            raise CommandError(f"{refusal}: give every process QUEUEDECK_NAMESPACE instead.")
        for given, meant in environment.misspelt().items():
            logger.warning("%s is no setting, and is ignored. Is it meant to be %s?", given, meant)
        # Listen first, so that a second `serve` leaves the first one's data alone.
        listener = self._listen(options["host"], options["port"])
        with ExitStack() as stack:
            stack.enter_context(suppress(KeyboardInterrupt))
            if options["demo"]:
                self._say("Simulating two clusters, and their last two weeks...")
                stack.enter_context(simulated_clusters())
            targets = self._targets(options["context"])
            settings.SERVED_CONTEXTS[:] = [target.context for target in targets]
            task = periodic.act_if_due if settings.REDIS_URL else periodic.poll_if_due
            tasks = {target.name: partial(task, target) for target in targets}
            stack.enter_context(run_periodically(tasks, settings.POLL_SECONDS))
            if not settings.REDIS_URL:
                stack.enter_context(run_periodically({"history": tidy_all}, TIDY_SECONDS))
            if settings.PROMETHEUS_URL and not settings.REDIS_URL:
                collect = {"GPU use": periodic.collect_all_gpu_use}
                stack.enter_context(run_periodically(collect, settings.POLL_SECONDS))
            server = Server(listener)
            self._announce(options["host"], listener)
            for target in targets:  # A cluster that hangs must not hold up the pages.
                Thread(target=self._announce_cluster, args=(target,), daemon=True).start()
            server.run()

    def _listen(self, host: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            problem = f"Cannot listen on {host} port {port}: {error.strerror}."
            raise CommandError(f"{problem} Try another --port.") from error

    def _targets(self, contexts: list[str] | None) -> list[PollTarget]:
        """Return the clusters that can be polled, and say why any other cannot."""
        chosen = []
        try:
            wanted = poll_targets(contexts)
        except KubeError as error:
            self._say(f"No cluster to poll, so only what is stored is served. {error}")
            return []
        for target in wanted:
            try:
                enrol(target)
                chosen.append(target)
            except KubeError as error:
                self._say(f"{target.name} is not polled, so only what is stored is served. {error}")
        return chosen

    def _announce(self, host: str, listener: socket.socket) -> None:
        address, port = listener.getsockname()[:2]
        url_host = f"[{host}]" if ":" in host else host
        if host in ("0.0.0.0", "::", ""):
            url_host = "127.0.0.1"
        settings.ALLOWED_HOSTS.append(url_host)
        origin = settings.PUBLIC_ORIGIN or f"http://{url_host}:{port}"
        self._say(f"Queuedeck is at {origin}{settings.SITE.path}/")
        self._say(self._sign_in_hint(origin, address))
        if settings.NAMESPACE:
            self._say(f"Reading: only the namespace {settings.NAMESPACE}.")
        by_celery, by_itself = "by Celery beat and workers", f"every {settings.POLL_SECONDS} s"
        self._say(f"Polling: {by_celery if settings.REDIS_URL else by_itself}.")
        off = "off. It only reads; --allow-actions lets it change queues"
        self._say(f"Actions: {'on' if settings.ALLOW_ACTIONS else off}.")

    def _sign_in_hint(self, origin: str, address: str) -> str:
        # A full disk must not keep what is stored from being served.
        with suppress(OperationalError):
            if _may_print_link(address):
                user, is_new = get_or_create_user(FIRST_USER)
                if is_new:
                    set_role(user, Role.ADMIN)
                if user.is_active:
                    return f"Sign in, once, as {FIRST_USER}: {origin}{sign_in_path(user)}"
        if settings.DEMO:
            return "Open it, and sign in with one click."
        command = "run `queuedeck link USER --role admin` with the same settings"
        in_container = "In a container, run it with `docker exec` or `kubectl exec`."
        return f"For a one-time sign-in link, {command}. {in_container}"

    def _announce_cluster(self, target: PollTarget) -> None:
        try:
            with Cluster(context=target.context).connect(settings.TIMEOUT_SECONDS) as client:
                identity = whoami(client) or "an identity that the server does not tell"
                self._say(f"Cluster: {target.name}, at {client.server}, as {identity}.")
        except KubeError as error:
            effect = "Until it can be polled, what is stored is served."
            self._say(f"Cluster: {target.name}. {effect} {error}")

    def _say(self, text: str) -> None:
        if settings.LOG_FORMAT == "json":
            logger.info("%s", text)
        else:
            self.stdout.write(text)
            self.stdout.flush()


def _may_print_link(address: str) -> bool:
    """Tell whether to print an admin's sign-in link, which must stay out of collected logs.

    A server that listens beyond loopback is usually a container or a service, with such logs."""
    if settings.LOG_FORMAT == "json":
        return False
    if settings.PRINT_SIGN_IN_LINK is None:
        return ip_address(address).is_loopback
    return bool(settings.PRINT_SIGN_IN_LINK)
