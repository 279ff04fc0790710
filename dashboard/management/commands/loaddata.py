from typing import Any, NoReturn

from django.core.management import CommandError
from django.core.management.commands import loaddata

from dashboard.management.commands.dumpdata import REFUSAL


class Command(loaddata.Command):
    """Replaces Django's command, which would leave a database that cannot be read."""

    help = REFUSAL

    def handle(self, *arguments: Any, **options: Any) -> NoReturn:
        raise CommandError(REFUSAL)
