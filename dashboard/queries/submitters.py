"""Tells which submitters are the signed-in user. That only narrows a list, and grants nothing."""

from django.contrib.auth.models import User
from django.db.models import Q
from django.db.models.functions import Lower
from django.db.models.lookups import In

from dashboard.domain.submitters import spellings_of
from dashboard.models.fields import Bytewise
from dashboard.queries.access import Access, any_of


class OwnNames:
    """Holds the names under which a user's jobs may have been submitted."""

    def __init__(self, access: Access) -> None:
        user = access.user
        names = [user.username, user.email]
        if identity := getattr(user, "identity", None):
            names += [*identity.username_claims.values(), identity.subject]
        addresses = {name.lower() for name in names if "@" in name}
        in_kubernetes = map(access.kubernetes_user, access.visible_clusters)
        names += (known.username for known in in_kubernetes if known)
        names += _unshared_local_parts(user, addresses)
        self.names = list(dict.fromkeys(filter(None, names)))
        self._spellings = {spelling for name in self.names for spelling in spellings_of(name)}

    def matches(self, submitter: str) -> bool:
        return submitter.encode().lower().decode() in self._spellings

    def condition(self) -> Q:
        """Select the rows whose column `submitter` matches."""
        return Q(In(Lower(Bytewise("submitter")), sorted(self._spellings)))


def _unshared_local_parts(user: User, addresses: set[str]) -> list[str]:
    """Return what is before `@` in each address, unless another user has that at another domain."""
    local_parts = {address.rpartition("@")[0] for address in addresses}
    alike = any_of(
        Q(username__istartswith=f"{part}@") | Q(email__istartswith=f"{part}@")
        for part in local_parts
    )
    rows = User.objects.filter(alike, is_active=True).exclude(pk=user.pk)
    taken = {name.lower() for row in rows.values_list("username", "email") for name in row}
    return sorted(local_parts - {name.rpartition("@")[0] for name in taken - addresses})
