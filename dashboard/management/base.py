"""Defines the base classes and the options that our management commands share."""

import re
from argparse import ArgumentParser, _ActionsContainer
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.files import locks
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import DatabaseError, connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

from dashboard.accounts.users import get_or_create_user, set_role
from dashboard.database.write_guard import WritesRefused, require_known, why_too_old
from dashboard.kube.errors import DumpError, KubeError, one_line
from dashboard.kube.kinds import NAMESPACE_NAME
from dashboard.models import Cluster, Grant, Role, UnreadableObject
from dashboard.queries.access import Access
from dashboard.queries.namespaces import NamespaceCheck


def port_number(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ValueError(text)
    return int(text)


def add_context_argument(parser: _ActionsContainer) -> None:
    text = "of the kubeconfig; repeatable"
    parser.add_argument("--context", action="append", metavar="C", help=text)


def add_namespace_argument(parser: _ActionsContainer) -> None:
    add, text = parser.add_argument, "read only this one, for someone who has no rights beyond it"
    add("--namespace", dest="only_namespace", action="append", metavar="NS", help=text)


def narrow_to_namespace(options: dict[str, Any]) -> None:
    """Apply `--namespace`, which takes the place of QUEUEDECK_NAMESPACE."""
    name, *extra_names = options.get("only_namespace") or [None]
    if name is None:
        return
    if extra_names or not re.fullmatch(NAMESPACE_NAME, name):
        raise CommandError("--namespace takes the name of one namespace.")
    if settings.DEMO:
        raise CommandError("The demo takes no --namespace. Sign in to it as a member.")
    settings.NAMESPACE = name


def refuse_if_too_old(database: BaseDatabaseWrapper) -> None:
    if reason := why_too_old(set(MigrationRecorder(database).applied_migrations())):
        raise CommandError(f"The database {reason}")


def lacks_migrations(database: BaseDatabaseWrapper) -> bool:
    """Tell whether migrations are due. Refuse a database that is too old or too new."""
    refuse_if_too_old(database)
    executor = MigrationExecutor(database)
    try:
        require_known(set(executor.loader.applied_migrations))
    except WritesRefused as error:
        raise CommandError(error) from error
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


class DatabaseCommand(BaseCommand):
    """Prepares the database, calls `run`, and turns expected errors into one-line messages."""

    requires_system_checks = ()
    suppressed_base_arguments = {  # noqa: RUF012
        *("--version", "--verbosity", "--settings", "--pythonpath"),
        *("--traceback", "--no-color", "--force-color"),
    }
    always_migrates = False

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        # `main` looks for flags by their full names.
        return super().create_parser(prog_name, subcommand, allow_abbrev=False, **options)

    def handle(self, *_: Any, **options: Any) -> None:
        narrow_to_namespace(options)
        try:
            self.prepare_database()
            self.run(**options)
        except (KubeError, DumpError, WritesRefused) as error:
            raise CommandError(error) from error
        except DatabaseError as error:
            raise CommandError(f"The database failed: {one_line(str(error))}") from error

    def run(self, **options: Any) -> None:
        raise NotImplementedError

    def note(self, text: str) -> None:
        """Write a message to standard error, out of the way of a script that reads the output."""
        self.stderr.write(text, style_func=str)

    def note_faults(self, cluster: Cluster) -> None:
        """Print the warnings of the last poll, and the objects that it could not parse."""
        installations = [] if cluster.namespace else cluster.installations
        faults = [installation.setup.policy_fault for installation in installations]
        for warning in filter(None, [*cluster.warnings, *faults]):
            self.note(f"{cluster}: {warning}")
        for row in UnreadableObject.objects.filter(cluster=cluster):
            self.note(f"{cluster}: {row.kind} {row} cannot be read, and is skipped: {row.message}")

    def prepare_database(self) -> None:
        # Of commands that start together, only one must migrate: that refuses the others' writes.
        with (settings.HOME / "start.lock").open("w") as lock:
            locks.lock(lock, locks.LOCK_EX)
            if not lacks_migrations(connection):
                return
            if connection.vendor != "sqlite" and not self.always_migrates:
                problem = "The database lacks tables or is out of date."
                raise CommandError(f"{problem} Run `queuedeck migrate`.")
            call_command("migrate", verbosity=0, skip_checks=True)


class UserCommand(DatabaseCommand):
    """Makes the user if need be, and sets the role that is asked for."""

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("user")
        text = "replaces the user's role; a new user is a viewer, or with --namespace a member"
        add("--role", choices=Role.values, help=text)
        add("--namespace", action="append", default=[], metavar="NS", help="a member's; repeatable")
        add("--cluster", default="", metavar="NAME", help="give the role on this cluster only")
        add("--demo", action="store_true", help="a user of the demo")

    def prepare_user(self, options: dict[str, Any]) -> User:
        """Get or create the user that the options name, and give them the role asked for."""
        name, namespaces, cluster = options["user"], options["namespace"], options["cluster"]
        role = options["role"] or (Role.MEMBER if namespaces else None)
        if (role == Role.MEMBER) != bool(namespaces):
            raise CommandError("A member needs --namespace, and no other role takes it.")
        for namespace in namespaces:
            if not re.fullmatch(NAMESPACE_NAME, namespace):
                advice = "Repeat --namespace for each one."
                raise CommandError(f"{namespace!r} is not a namespace's name. {advice}")
        try:
            User(username=name).clean_fields(exclude=["password"])
        except ValidationError as error:
            raise CommandError(f"{name!r}: {' '.join(error.messages)}") from error
        user, is_new = get_or_create_user(name)
        if hasattr(user, "identity"):  # Anyone may have taken the name at the provider.
            advice = "Use the access pages, or another name."
            raise CommandError(f"{name} is a user of single sign-on or the proxy. {advice}")
        if not user.is_active:
            raise CommandError(f"{name} is disabled. An admin can enable them on the access pages.")
        if cluster and not (role or is_new):
            raise CommandError(f"Say which --role {name} gets on {cluster}.")
        if role and cluster:
            self._require_effect(user, Role(role), cluster)
        if role or is_new:
            set_role(user, role or Role.VIEWER, cluster, namespaces)
        self.note(f"{name} is {'; '.join(map(str, Access(user).grants)) or 'without a role'}.")
        asked = Grant(cluster=cluster, namespaces=sorted(set(namespaces)))
        if warning := NamespaceCheck(Cluster.objects.all()).warning(asked):
            self.note(f"Warning: {warning}")
        return user

    def _require_effect(self, user: User, role: Role, cluster: str) -> None:
        """Refuse a role that would change nothing, as a stronger one on all clusters holds."""
        stronger_roles = Role.values[: Role.values.index(role)]
        if broad_grant := user.grants.filter(cluster="", role__in=stronger_roles).first():
            problem = f"{user} is {broad_grant}, so being {role} on {cluster} would change nothing."
            raise CommandError(f"{problem} Lower that role first, without --cluster.")
