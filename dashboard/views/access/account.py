"""Shows a user their rights and where each comes from, and their API tokens and password."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from django_htmx.http import HttpResponseClientRefresh

from dashboard.accounts import tokens
from dashboard.accounts.audit import AccessEvent, record_access_change
from dashboard.domain.quantity import join_all, join_few, pluralize
from dashboard.kube.discovery import UserInfo
from dashboard.kube.kinds import Right
from dashboard.models import Cluster, Grant
from dashboard.queries import rbac
from dashboard.queries.access import Access
from dashboard.views.access.forms import TokenForm, is_resubmitted, render_form_page
from dashboard.views.access.sign_in import CAME_BY_LINK
from dashboard.views.base import get_access

_MAX_ROWS = 20  # The limit for each cluster.
_MAX_NAMED = 8
_MAX_QUEUES = 50


class RightOrigin(NamedTuple):
    right: str
    source: str
    detail: str = ""


_Origins = Iterator[RightOrigin]


def rbac_origins(access: Access) -> list[RightOrigin]:
    """Describe the rights from Kubernetes RBAC, naming only clusters that the user can see."""
    origins: list[RightOrigin] = []
    for cluster in access.rbac_clusters:
        if not access.may_act(cluster):
            origins += _cluster_origins(access, cluster)
    return list(dict.fromkeys(origins))


def _grant_source(access: Access, grant: Grant) -> str:
    if grant.group:
        return f"A grant to the group {grant.group}"
    if grant.pk:
        return "A grant to this user"
    if access.user.is_superuser:
        return "Being a superuser"
    groups = access.user.groups.filter(name__in=settings.ADMIN_GROUPS).order_by("name")
    return f"QUEUEDECK_ADMIN_GROUPS, which names {join_all(map(str, groups))}"


def _cluster_origins(access: Access, cluster: Cluster) -> _Origins:
    is_seen = cluster in access.visible_clusters
    nothing = f"no further namespace on cluster {cluster}" if is_seen else "nothing"
    if (user := access.kubernetes_user(cluster)) is None:
        claim = rbac.username_claim(cluster)
        detail = (
            f"The last sign-in gave no {claim} claim that the API server would take for a name. "
            "An email address must be verified, and no name may begin with system:."
        )
        yield RightOrigin(nothing, "Kubernetes RBAC, which was not asked", detail)
        return
    source = f"Kubernetes RBAC, for the user {user.username}"
    visibility = access.rbac_visibility.get(cluster, rbac.Visibility())
    if visibility.has_failed:
        yield RightOrigin(nothing, source, "The cluster could not be asked.")
        return
    if cluster in access.rbac_visibility and not visibility.reasons:
        groups = f"Its groups there: {join_few(user.groups, _MAX_NAMED)}."
        yield RightOrigin(nothing, source, f"It may not list workloads in any namespace. {groups}")
    yield from _binding_origins(cluster, visibility, source)
    if is_seen and settings.ALLOW_ACTIONS:
        yield from _action_origins(access, cluster, user, source)


def _action_origins(access: Access, cluster: Cluster, user: UserInfo, source: str) -> _Origins:
    try:
        granted = rbac.granted_rights(cluster, user, _rights_of_actions(access, cluster))
    except rbac.ReviewFailed:
        no_actions = f"no actions on cluster {cluster}"
        yield RightOrigin(no_actions, source, "The cluster could not be asked.")
        return
    by_reason = defaultdict(list)
    for right, reason in granted.items():
        # A right on one object or namespace is left out if the user has it everywhere.
        if (general := right._replace(namespace="", name="")) == right or general not in granted:
            by_reason[reason.removeprefix("RBAC: ")].append(str(right))
    for reason, rights in by_reason.items():
        summary = f"actions on cluster {cluster} that take {join_few(rights)}"
        yield RightOrigin(summary, source, reason)


def _rights_of_actions(access: Access, cluster: Cluster) -> list[Right]:
    """Return the rights that actions take: on all objects, in some namespaces, on some queues."""
    namespaces = ["", *sorted(access.member_namespaces(cluster))[:_MAX_NAMED]]
    rights = [
        right._replace(namespace=right.namespace or namespace)
        for installation in cluster.installations
        for right in installation.adapter.actor.rights(cluster.options(installation.adapter))
        for namespace in (namespaces if right.kind.namespaced else [""])
        if right.verb in ("patch", "create")
    ]
    queues = access.queues().filter(cluster=cluster, namespace="").order_by("name")[:_MAX_QUEUES]
    rights += (Right("patch", *queue.adapter.actor.ref(queue.record)) for queue in queues)
    return list(dict.fromkeys(rights))


def _binding_origins(cluster: Cluster, visibility: rbac.Visibility, source: str) -> _Origins:
    by_reason = defaultdict(list)
    for namespace, reason in sorted(visibility.reasons.items()):
        by_reason[reason.removeprefix("RBAC: ")].append(namespace)
    rows = list(by_reason.items())
    for reason, namespaces in rows[:_MAX_ROWS]:
        is_viewer = rbac.EVERYWHERE in namespaces
        role = "viewer" if is_viewer else f"member of {join_few(namespaces, _MAX_NAMED)}"
        yield RightOrigin(f"{role} on cluster {cluster}", source, reason)
    if more := sum(len(namespaces) for _, namespaces in rows[_MAX_ROWS:]):
        summary = f"member of {pluralize(more, 'more namespace')} on cluster {cluster}"
        yield RightOrigin(summary, source)


@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
def account_page(request: HttpRequest) -> HttpResponse:
    access, action, secret = get_access(request), request.POST.get("action"), ""
    user = access.user
    form = TokenForm(user, request.POST if action == "token" else None)
    if form.is_valid():
        name, days, scope = (form.cleaned_data[field] for field in ("name", "days", "scope"))
        with transaction.atomic():
            if is_resubmitted(request):
                messages.warning(request, "That form has made its token already, and no other.")
                return redirect("account")
            # No redirect follows, as the token would have to be kept for it.
            secret = tokens.create_token(str(user), user, name, days, scope == "read")
        form = TokenForm(user, None)
    password = _password_form(request, request.POST if action == "password" else None)
    if password and password.is_valid():
        with transaction.atomic():
            password.save()
            record_access_change(str(user), AccessEvent.PASSWORD_SET, user)
        update_session_auth_hash(request, user)
        request.session.pop(CAME_BY_LINK, None)
        messages.success(request, "Your password is set. Your other browsers are signed out.")
        return redirect("account")
    grants = access.stored_grants
    origins = [RightOrigin(str(grant), _grant_source(access, grant)) for grant in grants]
    context = {
        "form": form,
        "password": password,
        "secret": secret,
        "origins": origins + rbac_origins(access),
        "tokens": user.tokens.order_by("-pk"),
        "revoking": "token-revoke",
        "api": request.build_absolute_uri(reverse("api:clusters")),
    }
    return render_form_page(request, "account", context)


def _password_form(request: HttpRequest, data: Any) -> "SetPasswordForm[Any] | None":
    """Return the form that sets the user's password, or None if they sign in by a provider."""
    user = get_access(request).user
    if hasattr(user, "identity"):  # A password would outlast their removal at the provider.
        return None
    needs_old = user.has_usable_password() and CAME_BY_LINK not in request.session
    form = (PasswordChangeForm if needs_old else SetPasswordForm)(user, data)
    for field in form.fields.values():
        field.help_text = ""
        field.widget.attrs.pop("autofocus", None)
    form.fields["new_password2"].label = "Once more"
    return form


@require_POST
def revoke_token(request: HttpRequest, id: int) -> HttpResponse:
    user = get_access(request).user
    token = get_object_or_404(user.tokens, pk=id)
    tokens.revoke(str(user), token)
    messages.success(request, f"The token “{token}” is revoked.")
    return redirect("account")


@require_safe
@never_cache
def wait_for_access(request: HttpRequest) -> HttpResponse:
    """Reload the page that says that the user has no role, or no cluster, once they have one."""
    access = get_access(request)
    has_access = access.grants if "role" in request.GET else access.visible_clusters
    return HttpResponseClientRefresh() if has_access else HttpResponse()
