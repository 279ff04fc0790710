from contextlib import ExitStack
from typing import Any

from django.core.management import CommandError
from django.core.management.commands import migrate
from django.db import OperationalError, connections

from dashboard.database import write_guard
from dashboard.kube.errors import one_line
from dashboard.management.base import lacks_migrations, refuse_if_too_old


class Command(migrate.Command):
    """Runs Django's `migrate`, and keeps other processes from writing meanwhile."""

    def handle(self, *arguments: Any, **options: Any) -> None:
        connection = connections[options["database"]]
        try:
            refuse_if_too_old(connection)
            only_looks = options["plan"] or options["check_unapplied"]
            # The chart runs it at every change of values, which must not hold up any write.
            if only_looks or not (options["app_label"] or lacks_migrations(connection)):
                super().handle(*arguments, **options)
                return
            with write_guard.migrating(connection), ExitStack() as afterwards:
                if not options["app_label"]:
                    lacks_migrations(connection)  # A later release may have had the lock first.
                if connection.vendor == "postgresql":
                    # A heavy migration may itself make the server slow to answer anyone else.
                    connection.connection.waits_for_ever = True
                    afterwards.callback(setattr, connection.connection, "waits_for_ever", False)
                super().handle(*arguments, **options)
        except OperationalError as error:
            raise CommandError(f"The migration failed: {one_line(str(error))}") from error
