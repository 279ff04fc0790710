"""What `token` and `link` share."""

import re
from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.management import CommandError

from dashboard.accounts.grants import set_role
from dashboard.accounts.people import get_or_create_user
from dashboard.kube.kinds import NAMESPACE_NAME
from dashboard.management.base import DatabaseCommand
from dashboard.models import Cluster, Grant, Role
from dashboard.queries.access import Access
from dashboard.queries.missing_namespaces import NamespaceCheck


class UserCommand(DatabaseCommand):
    """Makes the user if need be, and sets the role that is asked for."""

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("user")
        parser.add_argument(
            "--role",
            choices=Role.values,
            help="replaces the user's role; a new user is a viewer, or with --namespace a member",
        )
        parser.add_argument(
            "--namespace", action="append", default=[], metavar="NS", help="a member's; repeatable"
        )
        parser.add_argument(
            "--cluster", default="", metavar="NAME", help="give the role on this cluster only"
        )
        parser.add_argument("--demo", action="store_true", help="a user of the demo")

    def user_from(self, options: dict[str, Any]) -> User:
        name, namespaces = options["user"], options["namespace"]
        role = options["role"] or (Role.MEMBER if namespaces else None)
        if (role == Role.MEMBER) != bool(namespaces):
            raise CommandError("A member needs --namespace, and no other role takes it.")
        if invalid := [each for each in namespaces if not re.fullmatch(NAMESPACE_NAME, each)]:
            raise CommandError(
                f"{invalid[0]!r} is not a namespace's name. Repeat --namespace for each one."
            )
        try:
            User(username=name).clean_fields(exclude=["password"])
        except ValidationError as error:
            raise CommandError(f"{name!r}: {' '.join(error.messages)}") from error
        user, is_new = get_or_create_user(name)
        if hasattr(user, "identity"):  # Anyone may have taken the name at the provider.
            raise CommandError(
                f"{name} is a user of single sign-on or the proxy. "
                "Use the access pages, or another name."
            )
        if not user.is_active:
            raise CommandError(f"{name} is disabled. An admin can enable them on the access pages.")
        if options["cluster"] and not (role or is_new):
            raise CommandError(f"Say which --role {name} gets on {options['cluster']}.")
        if role and options["cluster"]:
            self._require_effect(user, Role(role), options["cluster"])
        if role or is_new:
            set_role(user, role or Role.VIEWER, options["cluster"], namespaces)
        self.note(f"{name} is {'; '.join(map(str, Access(user).grants)) or 'without a role'}.")
        asked = Grant(cluster=options["cluster"], namespaces=sorted(set(namespaces)))
        if warning := NamespaceCheck(Cluster.objects.all()).warning(asked):
            self.note(f"Warning: {warning}")
        return user

    def _require_effect(self, user: User, role: Role, cluster: str) -> None:
        """Roles add up, so one on a cluster takes nothing away from one on all."""
        stronger = Role.values[: Role.values.index(role)]
        if wider := user.grants.filter(cluster="", role__in=stronger).first():
            raise CommandError(
                f"{user} is {wider}, so being {role} on {cluster} would change nothing. "
                "Lower that role first, without --cluster."
            )
