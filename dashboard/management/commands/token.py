from argparse import ArgumentParser
from typing import Any

from knox.models import AuthToken

from dashboard.management.base import UserCommand


class Command(UserCommand):
    help = "Makes the user if need be, and prints a new API token alone on standard output."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--revoke", action="store_true", help="end the user's earlier tokens")

    def run(self, **options: Any) -> None:
        user = self.user_from(options)
        if options["revoke"]:
            AuthToken.objects.filter(user=user).delete()
        _, token = AuthToken.objects.create(user)
        self.stdout.write(token)
