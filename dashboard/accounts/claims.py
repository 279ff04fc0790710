"""From what a single sign-on provider says of someone to a user and their groups."""

import logging
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import transaction

from dashboard.accounts import people
from dashboard.accounts.trail import PROVIDER
from dashboard.models import Identity

logger = logging.getLogger(__name__)

MOST_GROUPS = 2000
MOST_NAME = 150  # Django's, for users and groups.
_OUR_OWN = ("local-admin", "demo-admin", "demo-member")  # These get roles when they are made.

Claims = Mapping[str, Any]


class Refused(Exception):
    pass


@transaction.atomic
def user_for(id_token: Claims, userinfo: Claims) -> User:
    """Only issuer and subject tell who it is: a name or an address can be anyone's claim."""
    issuer, subject = _text(id_token, "iss"), _text(id_token, "sub")
    if not (issuer and subject) or _text(userinfo or id_token, "sub") != subject:
        raise Refused("The provider's ID token and user info are not of the same person.")
    claims = {**id_token, **userinfo}
    names = _groups_in(id_token) | _groups_in(userinfo)
    if len(names) > MOST_GROUPS:
        raise Refused(f"The provider lists over {MOST_GROUPS:,} groups. Have it filter them.")
    known = User.objects.select_for_update(of=["self"])
    user = known.filter(identity__issuer=issuer, identity__subject=subject).first()
    if user is None:
        user = _new_user(claims)
        Identity.objects.create(user=user, issuer=issuer, subject=subject)
    if not user.is_active:
        raise Refused(f"The user {user} is disabled. Ask an admin of Queuedeck.")
    user.first_name = _text(claims, "name")[:MOST_NAME]
    user.email = _text(claims, "email")[:254]
    user.save(update_fields=["first_name", "email"])
    Group.objects.bulk_create([Group(name=name) for name in sorted(names)], ignore_conflicts=True)
    people.regroup(
        PROVIDER, user, Group.objects.filter(name__in=names), user.groups.exclude(name__in=names)
    )
    return user


def _new_user(claims: Claims) -> User:
    given = _text(claims, "preferred_username") or _text(claims, "email") or _text(claims, "sub")
    wanted = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(given))[: MOST_NAME - 10]
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    tries = (people.get_or_create_user(name, PROVIDER) for name in names if name not in _OUR_OWN)
    return next(user for user, is_new in tries if is_new)


def _text(claims: Claims, name: str) -> str:
    value = claims.get(name)
    return "".join(filter(str.isprintable, str(value))) if isinstance(value, str | int) else ""


def _groups_in(claims: Claims) -> set[str]:
    path = settings.OIDC_GROUPS_CLAIM
    found: Any = claims
    for step in [path] if path in claims else path.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    names = [found] if isinstance(found, str) else found if isinstance(found, list) else []
    usable = {
        name
        for name in names
        if isinstance(name, str) and name.isprintable() and 0 < len(name) <= MOST_NAME
    }
    if left_out := [name for name in names if not isinstance(name, str) or name not in usable]:
        logger.warning("Groups that are no names of 1 to 150 characters: %.300r", left_out)
    return usable
