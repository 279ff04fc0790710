"""Who has which role, and the trail of changes."""

from collections.abc import Iterable
from functools import partial

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models.functions import Coalesce, Lower
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from dashboard.accounts import grants, people
from dashboard.models import Cluster, Grant
from dashboard.queries.access import Access
from dashboard.queries.missing_namespaces import NamespaceCheck
from dashboard.queries.namespaces import namespaces_of
from dashboard.views.access.forms import GrantForm
from dashboard.views.access.frame import confirm_removal, for_admins, searched, with_form

_MOST_SUGGESTED = 500


def _managed_clusters(access: Access) -> list[Cluster]:
    return [cluster for cluster in access.visible_clusters if access.may_act(cluster)]


def with_reach(access: Access, rows: Iterable[Grant]) -> list[tuple[Grant, list[str], str]]:
    """Add to each grant the namespaces that its labels match now, and a warning of missing ones.

    Both come only from the clusters that this user manages.
    """
    clusters = _managed_clusters(access)
    check = NamespaceCheck(clusters)

    def matched(grant: Grant) -> list[str]:
        own = (each for each in clusters if grant.cluster in ("", each.name))
        labelled = Grant(labels=grant.labels)
        return sorted({name for cluster in own for name in namespaces_of(labelled, cluster)})

    return [(grant, matched(grant), check.warning(grant)) for grant in rows]


@for_admins("GET", "POST", of_all=False)
def grant_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = GrantForm(access, request.POST or None, request.GET.dict())
    if form.is_valid():
        _give(request, access, form)
        return redirect("grants")
    rows = access.managed_grants().select_related("user", "group")
    rows = rows.order_by(Lower(Coalesce("group__name", "user__username")), "pk")
    fields = ("user__username", "group__name", "role", "cluster", "namespaces", "labels")
    page = searched(request, rows, *fields)
    context = {
        "form": form,
        "page": page,
        "grants": with_reach(access, page),
        "clusters": access.visible_clusters,
    }
    if access.manages_people:
        context |= {
            "admin_groups": settings.ADMIN_GROUPS,
            "superusers": User.objects.filter(is_superuser=True, is_active=True),
            "holders": [
                *Group.objects.order_by("name")[:_MOST_SUGGESTED],
                *User.objects.order_by("username")[:_MOST_SUGGESTED],
            ],
        }
    return with_form(request, "grants", context)


@transaction.atomic
def _give(request: HttpRequest, access: Access, form: GrantForm) -> None:
    who, name, grant = str(access.user), form.cleaned_data["holder"], form.grant
    is_user = form.cleaned_data["holder_kind"] == "user"
    holder = User.objects.get(username=name) if is_user else people.get_or_create_group(name, who)
    is_new = grants.give(who, holder, grant)
    messages.success(request, f"{holder} {'is now' if is_new else 'was already'} {grant}.")
    if isinstance(holder, Group) and not holder.user_set.exists():
        messages.warning(request, f"Nobody in a group named “{holder}” has signed in yet.")
    if grant.cluster and grant.cluster not in access.cluster_names:
        messages.warning(request, f"No cluster named “{grant.cluster}” is stored yet.")
    if warning := NamespaceCheck(_managed_clusters(access)).warning(grant):
        messages.warning(request, warning)


@for_admins("POST", of_all=False)
def remove(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    grant = get_object_or_404(access.managed_grants(), pk=id)
    is_own = grant.holder in (access.user, *access.user.groups.all())
    return confirm_removal(
        request,
        "Remove this grant?",
        f"{grant.holder} will no longer be {grant} by it, from their next request on. "
        "That holds for API tokens too." + " It is one of your own." * is_own,
        partial(grants.take, str(access.user), grant),
        reverse("account" if is_own else "grants"),
    )


@for_admins("GET", of_all=False)
def change_list(request: HttpRequest, access: Access) -> HttpResponse:
    rows = access.access_changes().order_by("-pk")
    page = searched(request, rows, "who", "what", "name", "detail")
    return render(request, "access/changes.html", {"page": page})
