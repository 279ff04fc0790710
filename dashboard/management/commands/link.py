from typing import Any

from django.conf import settings

from dashboard.accounts.sign_in import sign_in_path
from dashboard.management.base import UserCommand


class Command(UserCommand):
    help = "Makes the user if need be, and prints a one-time sign-in link. Older ones end."

    def run(self, **options: Any) -> None:
        origin = settings.PUBLIC_ORIGIN or "http://127.0.0.1:8000"
        self.stdout.write(origin + sign_in_path(self.prepare_user(options)))
        if not settings.PUBLIC_ORIGIN:
            self.note(f"If Queuedeck is not at {origin}, change the link's host and port to match.")
