"""Finds or makes the user whom a single sign-on provider or an authenticating proxy names."""

import logging
import re
from collections.abc import Mapping
from datetime import timedelta
from itertools import count
from typing import Any

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import IntegrityError, transaction
from django.utils import timezone

from dashboard.accounts import audit, users
from dashboard.accounts.tokens import best_effort_write
from dashboard.models import Identity

logger = logging.getLogger(__name__)

MAX_GROUPS = 2000
MAX_NAME_LENGTH = 150  # This is Django's limit for the names of users and groups.
_RESERVED_NAMES = ("local-admin", "demo-admin", "demo-member")  # These get roles when made.
_LAST_LOGIN_INTERVAL = timedelta(hours=1)

Claims = Mapping[str, Any]


class SignInRefused(Exception):
    """This person cannot be signed in. The message tells them why."""


@transaction.atomic
def user_from_oidc(id_token: Claims, userinfo: Claims) -> User:
    """Return the user by issuer and subject alone, as anyone can claim a name or an address."""
    issuer, subject = _claim_text(id_token, "iss"), _claim_text(id_token, "sub")
    if not (issuer and subject) or _claim_text(userinfo or id_token, "sub") != subject:
        raise SignInRefused("The provider's ID token and user info are not of the same person.")
    claims = {**id_token, **userinfo}
    groups = _groups_in(id_token) + _groups_in(userinfo)
    if not groups and (_has_overage(id_token) or _has_overage(userinfo)):
        raise SignInRefused(
            "The provider left out your groups, as Microsoft Entra ID does for someone who is in "
            "more than 200 (a group overage). Your groups here are unchanged. Ask its admin to "
            "send only the groups that are assigned to this application."
        )
    wanted_name = _claim_text(claims, "preferred_username") or _claim_text(claims, "email")
    user = _sync_user(issuer, subject, wanted_name or subject, groups, audit.PROVIDER)
    user.first_name = _claim_text(claims, "name")[:MAX_NAME_LENGTH]
    user.email = _claim_text(claims, "email")[:254]
    user.save(update_fields=["first_name", "email"])
    user.identity.username_claims = _username_claims(claims)
    user.identity.save()
    return user


def user_from_proxy(name: str, groups: list[str]) -> User:
    """Return the user whom a trusted proxy names in each request, with their groups updated."""
    # A header that was sent twice arrives as its values with a comma between them.
    if "," in name or not name.isprintable() or len(name) > 254:
        header = settings.PROXY_USER_HEADER
        raise SignInRefused(f"The proxy's {header} is not the name of one user.")
    known = User.objects.select_related("identity")
    user = known.filter(identity__issuer=Identity.PROXY, identity__subject=name).first()
    stored_groups = set(user.groups.values_list("name", flat=True)) if user else None
    if not (user and user.is_active and stored_groups == set(filter(_is_group_name, groups))):
        try:
            user = _sync_user(Identity.PROXY, name, name, groups, audit.PROXY)
        except IntegrityError:  # Another request of the same browser has made the user meanwhile.
            user = _sync_user(Identity.PROXY, name, name, groups, audit.PROXY)
    now = timezone.now()
    if user.last_login is None or abs(now - user.last_login) > _LAST_LOGIN_INTERVAL:
        user.last_login = now
        with best_effort_write():
            User.objects.filter(pk=user.pk).update(last_login=now)
    return user


@transaction.atomic
def _sync_user(issuer: str, subject: str, wanted_name: str, groups: list[Any], who: str) -> User:
    """Find or create the user with this issuer and subject, and make `groups` their only groups."""
    names = set(filter(_is_group_name, groups))
    if len(names) > MAX_GROUPS:
        raise SignInRefused(f"The provider lists over {MAX_GROUPS:,} groups. Have it filter them.")
    if left_out := [group for group in groups if not _is_group_name(group)]:
        logger.warning("Groups that are no names of 1 to 150 characters: %.300r", left_out)
    locked_users = User.objects.select_for_update(of=["self"])
    user = locked_users.filter(identity__issuer=issuer, identity__subject=subject).first()
    if user is None:
        user = _create_user(wanted_name, who)
        Identity.objects.create(user=user, issuer=issuer, subject=subject)
    if not user.is_active:
        raise SignInRefused(f"The user {user} is disabled. Ask an admin of Queuedeck.")
    Group.objects.bulk_create([Group(name=name) for name in sorted(names)], ignore_conflicts=True)
    joins, leaves = Group.objects.filter(name__in=names), user.groups.exclude(name__in=names)
    users.change_groups(who, user, joins, leaves)
    return user


def _create_user(given: str, who: str) -> User:
    """Make a user of the given name, with a number after it if that name is taken."""
    wanted = re.sub(r"[^\w.@+-]+", "-", User.normalize_username(given))[: MAX_NAME_LENGTH - 10]
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    tries = (users.get_or_create_user(name, who) for name in names if name not in _RESERVED_NAMES)
    return next(user for user, is_new in tries if is_new)


def _username_claims(claims: Claims) -> dict[str, str]:
    """Return the claims that an API server would accept as the Kubernetes user name."""
    values = {name: claims.get(name) for name in settings.RBAC_USERNAME_CLAIM.values()}
    # An API server refuses an address that the provider does not vouch for.
    if claims.get("email_verified", True) is not True:
        values.pop("email", None)
    return {name: value for name, value in values.items() if isinstance(value, str)}


def _claim_text(claims: Claims, name: str) -> str:
    value = claims.get(name)
    return "".join(filter(str.isprintable, str(value))) if isinstance(value, str | int) else ""


def _groups_path(claims: Claims) -> list[str]:
    path: str = settings.OIDC_GROUPS_CLAIM
    return [path] if path in claims else path.split(".")


def _groups_in(claims: Claims) -> list[Any]:
    value: Any = claims
    for key in _groups_path(claims):
        value = value.get(key) if isinstance(value, Mapping) else None
    if isinstance(value, str):
        return [value]
    return value if isinstance(value, list) else []


def _is_group_name(name: Any) -> bool:
    return isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH


def _has_overage(claims: Claims) -> bool:
    """Tell whether the provider says that there are groups, and that they are to be had elsewhere.

    `_claim_names` is how OpenID Connect distributes a claim. `hasgroups` is Entra ID's own."""
    distributed = claims.get("_claim_names")
    if isinstance(distributed, Mapping) and _groups_path(distributed)[0] in distributed:
        return True
    return settings.OIDC_GROUPS_CLAIM == "groups" and claims.get("hasgroups") in (True, "true")
