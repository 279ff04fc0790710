"""Users and groups."""

from collections.abc import Collection

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Q, QuerySet

from dashboard.accounts import grants
from dashboard.accounts.links import withdraw_links
from dashboard.accounts.trail import COMMAND_LINE, What, note
from dashboard.models import Grant, Role


def admins() -> QuerySet[User]:
    """Of all clusters."""
    held = Grant.objects.filter(role=Role.ADMIN, cluster="")
    groups = Group.objects.filter(Q(name__in=settings.ADMIN_GROUPS) | Q(grants__in=held))
    is_admin = Q(is_superuser=True) | Q(grants__in=held) | Q(groups__in=groups)
    return User.objects.filter(is_admin, is_active=True).distinct()


@transaction.atomic
def get_or_create_user(name: str, who: str = COMMAND_LINE) -> tuple[User, bool]:
    """A new user has no password, and so cannot sign in with one."""
    user, is_new = User.objects.get_or_create(
        username=name, defaults={"password": make_password(None)}
    )
    if is_new:
        note(who, What.CREATED, user)
    return user, is_new


@transaction.atomic
def get_or_create_group(name: str, who: str) -> Group:
    group, is_new = Group.objects.get_or_create(name=name)
    if is_new:
        note(who, What.CREATED, group)
    return group


@transaction.atomic
def set_active(who: str, user: User, is_active: bool) -> None:
    if User.objects.filter(pk=user.pk).exclude(is_active=is_active).update(is_active=is_active):
        note(who, What.ENABLED if is_active else What.DISABLED, user)
        # Or the old links and cookies would work again once they are enabled.
        withdraw_links(user)
        own = (each for each in Session.objects.iterator() if _user_of(each) == str(user.pk))
        Session.objects.filter(pk__in=[each.pk for each in own]).delete()


def _user_of(session: Session) -> str | None:
    return session.get_decoded().get(SESSION_KEY)


@transaction.atomic
def delete(who: str, holder: User | Group) -> None:
    for grant in holder.grants.all():
        grants.take(who, grant)
    note(who, What.DELETED, holder)
    type(holder).objects.filter(pk=holder.pk).delete()


@transaction.atomic
def regroup(
    who: str, user: User, joins: Collection[Group] = (), leaves: Collection[Group] = ()
) -> None:
    before = set(user.groups.all())
    user.groups.add(*joins)
    user.groups.remove(*leaves)
    for what, groups in ((What.JOINED, set(joins) - before), (What.LEFT, before & set(leaves))):
        if groups:
            note(who, what, user, ", ".join(sorted(map(str, groups))))
