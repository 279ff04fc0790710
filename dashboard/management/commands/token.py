from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from dashboard.accounts import tokens
from dashboard.accounts.audit import COMMAND_LINE
from dashboard.management.base import UserCommand

_MAX_DAYS = 3650


class Command(UserCommand):
    help = "Makes the user if need be, and prints a new API token alone on standard output."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("--name", default="Command line", help="shown in the list of tokens")
        add("--days", type=int, metavar="N", help="until it expires; default: never")
        add("--read-only", action="store_true", help="it can change nothing")
        add("--revoke", action="store_true", help="end the user's earlier tokens")

    def run(self, **options: Any) -> None:
        name, days = options["name"].strip(), options["days"]
        if days is not None and not 1 <= days <= _MAX_DAYS:
            raise CommandError(f"--days must be from 1 to {_MAX_DAYS}.")
        longest = tokens.MAX_NAME_LENGTH
        if not (0 < len(name) <= longest and name.isprintable()):
            raise CommandError(f"--name must be 1 to {longest} printable characters.")
        user = self.prepare_user(options)
        if options["revoke"]:
            for earlier in user.tokens.all():
                tokens.revoke(COMMAND_LINE, earlier)
        self.stdout.write(tokens.create_token(COMMAND_LINE, user, name, days, options["read_only"]))
