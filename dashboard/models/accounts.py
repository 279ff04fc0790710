from collections.abc import Iterable

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, User
from django.db import models, transaction
from django.db.models import Q

from dashboard.models.fields import record_field


class Role(models.TextChoices):
    ADMIN = "admin"
    VIEWER = "viewer"
    MEMBER = "member"


class Grant(models.Model):
    """Gives a user or a group a role."""

    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="grants")
    group = models.ForeignKey(Group, models.CASCADE, null=True, related_name="grants")
    role = models.TextField(choices=Role)
    cluster = models.TextField(default="")  # A name, which need not exist yet; empty for all.
    namespaces = record_field(list[str], default=list)  # A member's.

    class Meta:
        constraints = (
            models.CheckConstraint(
                condition=Q(user__isnull=True) ^ Q(group__isnull=True), name="user_or_group"
            ),
        )

    def __str__(self) -> str:
        where = f"cluster {self.cluster}" if self.cluster else "all clusters"
        if self.role == Role.MEMBER:
            return f"member of {', '.join(self.namespaces)} on {where}"
        return f"{self.role} on {where}"


def get_or_create_user(name: str) -> tuple[User, bool]:
    """A new user has no password, and so cannot sign in with one."""
    return User.objects.get_or_create(username=name, defaults={"password": make_password(None)})


@transaction.atomic
def set_role(user: User, role: str, cluster: str = "", namespaces: Iterable[str] = ()) -> None:
    """Replaces the user's own grant on that cluster; with no cluster, all their own grants."""
    (user.grants.filter(cluster=cluster) if cluster else user.grants.all()).delete()
    user.grants.create(role=role, cluster=cluster, namespaces=sorted(set(namespaces)))
