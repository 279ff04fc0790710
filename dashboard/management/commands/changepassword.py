from typing import Any

from django.contrib.auth.management.commands import changepassword
from django.contrib.auth.models import User
from django.core.management import CommandError

from dashboard.accounts.audit import COMMAND_LINE, AccessEvent, record_access_change


class Command(changepassword.Command):
    """Extends Django's command with a row in the audit trail."""

    def handle(self, *arguments: Any, **options: Any) -> str:
        user = User.objects.filter(username=options["username"]).first()
        if user is None or hasattr(user, "identity"):
            raise CommandError("Name a local user. Those of single sign-on have no password.")
        message = super().handle(*arguments, **options)
        record_access_change(COMMAND_LINE, AccessEvent.PASSWORD_SET, user)
        return str(message)
