"""Defines who may see and do what, how they sign in, and the audit trail of that."""

from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import models
from django.db.models import Q
from django.utils import timezone

from dashboard.models.fields import record_field
from dashboard.models.past import TimeAwareModel


class Role(models.TextChoices):
    ADMIN = "admin"
    VIEWER = "viewer"
    MEMBER = "member"


class Grant(TimeAwareModel):
    """Gives a user or a group a role."""

    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="grants")
    group = models.ForeignKey(Group, models.CASCADE, null=True, related_name="grants")
    role = models.TextField(choices=Role)
    cluster = models.TextField(default="")  # A name, which need not exist yet; empty for all.
    namespaces = record_field(list[str], default=list)  # Those that a member sees.
    labels = record_field(dict[str, str], default=dict)  # And those with all these labels.

    class Meta:
        constraints = (
            models.CheckConstraint(
                condition=Q(user__isnull=True) ^ Q(group__isnull=True), name="user_or_group"
            ),
        )

    def __str__(self) -> str:
        where = f"cluster {self.cluster}" if self.cluster else "all clusters"
        if self.role != Role.MEMBER:
            return f"{self.role} on {where}"
        labelled = [f"namespaces labelled {self.selector}"] if self.labels else []
        return f"member of {', '.join([*self.namespaces, *labelled])} on {where}"

    @property
    def holder(self) -> User | Group | None:
        return self.user or self.group

    @property
    def selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.labels.items())


class Identity(TimeAwareModel):
    """Says who a user is to the single sign-on provider or proxy, which decides their groups."""

    PROXY = "the sign-in proxy"  # This stands in place of an issuer, which is a URL.

    user = models.OneToOneField(User, models.CASCADE, related_name="identity")
    issuer = models.TextField()
    subject = models.TextField()
    # The claims that QUEUEDECK_RBAC_USERNAME_CLAIM named at the last sign-in, with their values.
    username_claims = record_field(dict[str, str], default=dict)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("issuer", "subject"), name="one_user_per_subject"),
        )

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"

    @property
    def is_of_proxy(self) -> bool:
        return self.issuer == self.PROXY

    @property
    def tokens_stop_at(self) -> datetime:
        """Return when the user's tokens expire. Only a sign-in proves that they still exist."""
        last_sign_in = self.user.last_login or self.user.date_joined
        return last_sign_in + timedelta(days=settings.TOKEN_SIGN_IN_DAYS)


class ApiToken(TimeAwareModel):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.TextField()
    digest = models.TextField(unique=True)  # SHA-512. The token itself is never stored.
    is_read_only = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def awaits_sign_in(self) -> bool:
        identity: Identity | None = getattr(self.user, "identity", None)
        return identity is not None and identity.tokens_stop_at <= timezone.now()


class SignInLinkSalt(TimeAwareModel):
    """Goes into the hash of a user's sign-in link, so a new value withdraws every earlier link."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    value = models.TextField()


class AccessChange(TimeAwareModel):
    """Records a change of someone's access, or of a price. It has names, so it outlives those."""

    when = models.DateTimeField(default=timezone.now)
    who = models.TextField()
    what = models.TextField()
    kind = models.TextField()  # What was changed: `user`, `group` or `price`.
    name = models.TextField()
    detail = models.TextField(default="")
    cluster = models.TextField(default="")  # A grant's or price's. Its admins may read the row.

    def __str__(self) -> str:
        return f"{self.who}: {self.what}, {self.kind} {self.name}. {self.detail}".rstrip()
