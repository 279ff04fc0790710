"""Gives and takes roles."""

from collections.abc import Iterable

from django.contrib.auth.models import Group, User
from django.db import transaction

from dashboard.accounts.trail import COMMAND_LINE, What, note
from dashboard.models import Grant


@transaction.atomic
def give(who: str, holder: User | Group, grant: Grant) -> bool:
    """False if they had it already."""
    if any(str(each) == str(grant) for each in holder.grants.all()):
        return False
    holder.grants.add(grant, bulk=False)
    note(who, What.GRANTED, holder, str(grant), grant.cluster)
    return True


@transaction.atomic
def take(who: str, grant: Grant) -> None:
    if (holder := grant.holder) and Grant.objects.filter(pk=grant.pk).delete()[0]:
        note(who, What.REVOKED, holder, str(grant), grant.cluster)


@transaction.atomic
def set_role(
    user: User,
    role: str,
    cluster: str = "",
    namespaces: Iterable[str] = (),
    who: str = COMMAND_LINE,
) -> None:
    """Replaces the user's own grant on that cluster; with no cluster, all their own grants."""
    wanted = Grant(role=role, cluster=cluster, namespaces=sorted(set(namespaces)))
    for earlier in user.grants.filter(cluster=cluster) if cluster else user.grants.all():
        if str(earlier) != str(wanted):
            take(who, earlier)
    give(who, user, wanted)
