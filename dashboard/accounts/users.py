"""Changes users, groups and grants. Each change is written to the audit trail of access."""

from collections.abc import Callable, Collection, Iterable

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Q, QuerySet

from dashboard.accounts.audit import COMMAND_LINE, AccessEvent, record_access_change
from dashboard.accounts.sign_in import withdraw_links
from dashboard.actions import timers
from dashboard.models import AuditEntry, Grant, Role


@transaction.atomic
def add_grant(who: str, holder: User | Group, grant: Grant) -> bool:
    """Add the grant. Return False if the user or group had it already."""
    if any(str(existing) == str(grant) for existing in holder.grants.all()):
        return False
    holder.grants.add(grant, bulk=False)
    record_access_change(who, AccessEvent.GRANTED, holder, str(grant), grant.cluster)
    return True


@transaction.atomic
def remove_grant(who: str, grant: Grant) -> None:
    if (holder := grant.holder) and Grant.objects.filter(pk=grant.pk).delete()[0]:
        record_access_change(who, AccessEvent.REVOKED, holder, str(grant), grant.cluster)


@transaction.atomic
def set_role(
    user: User,
    role: str,
    cluster: str = "",
    namespaces: Iterable[str] = (),
    who: str = COMMAND_LINE,
) -> None:
    """Replace the user's own grant on that cluster or, with no cluster, all their own grants."""
    wanted = Grant(role=role, cluster=cluster, namespaces=sorted(set(namespaces)))
    for earlier in user.grants.filter(cluster=cluster) if cluster else user.grants.all():
        if str(earlier) != str(wanted):
            remove_grant(who, earlier)
    add_grant(who, user, wanted)


def active_admins() -> QuerySet[User]:
    """Return the enabled users who are admins of all clusters."""
    grants = Grant.objects.filter(role=Role.ADMIN, cluster="")
    groups = Group.objects.filter(Q(name__in=settings.ADMIN_GROUPS) | Q(grants__in=grants))
    is_admin = Q(is_superuser=True) | Q(grants__in=grants) | Q(groups__in=groups)
    return User.objects.filter(is_admin, is_active=True).distinct()


@transaction.atomic
def get_or_create_user(name: str, who: str = COMMAND_LINE) -> tuple[User, bool]:
    """Return the user, and whether they are new. A new user has no password to sign in with."""
    defaults = {"password": make_password(None)}
    user, is_new = User.objects.get_or_create(username=name, defaults=defaults)
    if is_new:
        record_access_change(who, AccessEvent.CREATED, user)
    return user, is_new


@transaction.atomic
def get_or_create_group(name: str, who: str) -> Group:
    group, is_new = Group.objects.get_or_create(name=name)
    if is_new:
        record_access_change(who, AccessEvent.CREATED, group)
    return group


@transaction.atomic
def set_active(who: str, user: User, is_active: bool) -> None:
    if User.objects.filter(pk=user.pk).exclude(is_active=is_active).update(is_active=is_active):
        record_access_change(who, AccessEvent.ENABLED if is_active else AccessEvent.DISABLED, user)
        # Otherwise, old links and cookies would work again once the user is enabled.
        withdraw_links(user)
        owners = {row.pk: row.get_decoded().get(SESSION_KEY) for row in Session.objects.iterator()}
        session_keys = [key for key, owner in owners.items() if owner == str(user.pk)]
        Session.objects.filter(pk__in=session_keys).delete()


@transaction.atomic
def delete(who: str, holder: User | Group) -> None:
    for grant in holder.grants.all():
        remove_grant(who, grant)
    record_access_change(who, AccessEvent.DELETED, holder)
    type(holder).objects.filter(pk=holder.pk).delete()


@transaction.atomic
def change_groups(
    who: str, user: User, joins: Collection[Group] = (), leaves: Collection[Group] = ()
) -> None:
    before = set(user.groups.all())
    user.groups.add(*joins)
    user.groups.remove(*leaves)
    joined, left = set(joins) - before, before & set(leaves)
    for what, groups in ((AccessEvent.JOINED, joined), (AccessEvent.LEFT, left)):
        if groups:
            record_access_change(who, what, user, ", ".join(sorted(map(str, groups))))


class LastAdmin(Exception):
    """Nobody would be left to manage access."""


def reduce_access(change: Callable[[], None], *, is_dry: bool) -> list[AuditEntry]:
    """Make a change that takes rights away, and return the timed actions that it cancels."""
    with transaction.atomic():
        had_admin = active_admins().exists()
        change()
        if had_admin and not active_admins().exists():
            raise LastAdmin("That would leave no admin of all clusters. Make another one first.")
        cancelled = timers.unauthorized_entries(AuditEntry.objects.all())
        transaction.set_rollback(is_dry)
    for cluster in () if is_dry else {entry.cluster for entry in cancelled}:
        timers.cancel_unauthorized(cluster)
    return cancelled
