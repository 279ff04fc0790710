"""Shows and changes users, groups and grants."""

from collections.abc import Iterable
from functools import partial

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import Group, User
from django.core.exceptions import BadRequest
from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q
from django.db.models.functions import Coalesce, Lower
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from dashboard.accounts import tokens, users
from dashboard.accounts.sign_in import sign_in_path
from dashboard.models import ApiToken, Cluster, Grant
from dashboard.queries.access import Access
from dashboard.queries.namespaces import NamespaceCheck, granted_namespaces
from dashboard.views.access import forms
from dashboard.views.access.account import rbac_origins
from dashboard.views.access.forms import admin_view, confirm_removal, search_and_paginate

_MAX_SUGGESTIONS = 500


def _managed_clusters(access: Access) -> list[Cluster]:
    return [cluster for cluster in access.visible_clusters if access.may_act(cluster)]


def with_matched_namespaces(
    access: Access, rows: Iterable[Grant]
) -> list[tuple[Grant, list[str], str]]:
    """Add to each grant the namespaces that its labels match now, and a warning of missing ones.

    Both come only from the clusters that this user manages.
    """
    clusters = _managed_clusters(access)
    check = NamespaceCheck(clusters)

    def matched(grant: Grant) -> list[str]:
        covered = (cluster for cluster in clusters if grant.cluster in ("", cluster.name))
        labelled = Grant(labels=grant.labels)
        names = {name for cluster in covered for name in granted_namespaces(labelled, cluster)}
        return sorted(names)

    return [(grant, matched(grant), check.warning(grant)) for grant in rows]


@admin_view("GET", "POST", of_all_clusters=False)
def grant_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = forms.GrantForm(access, request.POST or None, request.GET.dict())
    if form.is_valid():
        _create_grant(request, access, form)
        return redirect("grants")
    rows = access.managed_grants().select_related("user", "group")
    rows = rows.order_by(Lower(Coalesce("group__name", "user__username")), "pk")
    fields = ("user__username", "group__name", "role", "cluster", "namespaces", "labels")
    page = search_and_paginate(request, rows, *fields)
    grants = with_matched_namespaces(access, page)
    context = {"form": form, "page": page, "grants": grants, "clusters": access.visible_clusters}
    if access.manages_people:
        groups, people = Group.objects.order_by("name"), User.objects.order_by("username")
        context["admin_groups"] = settings.ADMIN_GROUPS
        context["superusers"] = User.objects.filter(is_superuser=True, is_active=True)
        context["holders"] = [*groups[:_MAX_SUGGESTIONS], *people[:_MAX_SUGGESTIONS]]
    return forms.render_form_page(request, "grants", context)


@transaction.atomic
def _create_grant(request: HttpRequest, access: Access, form: forms.GrantForm) -> None:
    who, name, grant = str(access.user), form.cleaned_data["holder"], form.grant
    is_user = form.cleaned_data["holder_kind"] == "user"
    holder = User.objects.get(username=name) if is_user else users.get_or_create_group(name, who)
    is_new = users.add_grant(who, holder, grant)
    messages.success(request, f"{holder} {'is now' if is_new else 'was already'} {grant}.")
    if isinstance(holder, Group) and not holder.user_set.exists():
        messages.warning(request, f"Nobody in a group named “{holder}” has signed in yet.")
    if grant.cluster and grant.cluster not in access.cluster_names:
        messages.warning(request, f"No cluster named “{grant.cluster}” is stored yet.")
    if warning := NamespaceCheck(_managed_clusters(access)).warning(grant):
        messages.warning(request, warning)


@admin_view("POST", of_all_clusters=False)
def remove_grant(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    grant = get_object_or_404(access.managed_grants(), pk=id)
    is_own = grant.holder in (access.user, *access.user.groups.all())
    effect = f"{grant.holder} will no longer be {grant} by it, from their next request on."
    effect += " That holds for API tokens too."
    if is_own:
        effect += " It is one of your own."
    change = partial(users.remove_grant, str(access.user), grant)
    back = reverse("account" if is_own else "grants")
    return confirm_removal(request, "Remove this grant?", effect, change, back)


@admin_view("GET", of_all_clusters=False)
def change_list(request: HttpRequest, access: Access) -> HttpResponse:
    rows = access.access_changes().order_by("-pk")
    page = search_and_paginate(request, rows, "who", "what", "name", "detail")
    return render(request, "access/changes.html", {"page": page})


@admin_view("GET", "POST")
def group_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = forms.GroupForm(request.POST or None)
    if form.is_valid():
        group = users.get_or_create_group(form.cleaned_data["name"], str(access.user))
        return redirect("group", group.pk)
    rows = Group.objects.annotate(size=Count("user")).prefetch_related("grants")
    has_grant = Exists(Grant.objects.filter(group=OuterRef("pk")))
    page = search_and_paginate(request, rows.order_by(has_grant.desc(), Lower("name")), "name")
    context = {"form": form, "page": page, "admin_groups": settings.ADMIN_GROUPS}
    return forms.render_form_page(request, "groups", context)


@admin_view("GET", "POST")
def group_page(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    group, who = get_object_or_404(Group, pk=id), str(access.user)
    action = request.POST.get("action")
    if action == "delete":
        effect = "Its grants go with it. If your provider still lists it, it comes back with none."
        change = partial(users.delete, who, group)
        return confirm_removal(request, f"Delete {group}?", effect, change, reverse("groups"))
    form = forms.MemberForm(request.POST or None)
    if form.is_valid():
        user = form.cleaned_data["user"]
        if action == "remove":
            question, effect = f"Take {user} out of {group}?", "They lose its grants at once."
            change = partial(users.change_groups, who, user, leaves=[group])
            return confirm_removal(request, question, effect, change, request.path)
        users.change_groups(who, user, joins=[group])
        return redirect(request.path)
    members = group.user_set.select_related("identity").order_by(Lower("username"))
    context = {
        "group": group,
        "is_admin": group.name in settings.ADMIN_GROUPS,
        "grants": with_matched_namespaces(access, group.grants.order_by("pk")),
        "page": search_and_paginate(request, members, "username", "first_name"),
        "form": form,
    }
    return forms.render_form_page(request, "group", context)


@admin_view("GET", "POST")
def user_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = forms.UserForm(request.POST or None)
    if form.is_valid():
        user, _ = users.get_or_create_user(form.cleaned_data["name"], str(access.user))
        messages.success(request, f"Now give {user} a role, and a sign-in link.")
        return redirect("user", user.pk)
    rows = User.objects.select_related("identity").annotate(token_count=Count("tokens"))
    rows = rows.prefetch_related("grants", "groups__grants").order_by(Lower("username"))
    page = search_and_paginate(request, rows, "username", "first_name", "email")
    admins = set(users.active_admins())
    roles = []
    for user in page:
        holders: list[User | Group] = [user, *user.groups.all()]
        granted = sorted({str(grant) for holder in holders for grant in holder.grants.all()})
        roles.append((user, ["admin on all clusters"] if user in admins else granted))
    uses_rbac = "true" in settings.RBAC.values()
    context = {"form": form, "page": page, "users": roles, "uses_rbac": uses_rbac}
    return forms.render_form_page(request, "users", context)


@admin_view("GET", "POST")
def user_page(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    user, who, link = get_object_or_404(User, pk=id), str(access.user), ""
    signed_out = f"{user} is signed out at their next request, and their API tokens stop working."
    match request.POST.get("action"):
        case None:
            pass
        case "link" if user.is_active and not hasattr(user, "identity"):
            with transaction.atomic():
                # A second link would withdraw the one handed out.
                if forms.is_resubmitted(request):
                    messages.warning(request, "That form has made its link already, and no other.")
                    return redirect(request.path)
                link = request.build_absolute_uri(sign_in_path(user, who))
        case "enable":
            users.set_active(who, user, True)
            return redirect(request.path)
        case "disable":
            change = partial(users.set_active, who, user, False)
            effect = f"{signed_out} They cannot sign in until they are enabled again."
            return confirm_removal(request, f"Disable {user}?", effect, change, request.path)
        case "delete":
            effect = f"{signed_out} Their grants and tokens are deleted; the audit trail stays."
            if hasattr(user, "identity"):
                effect += " They can sign in anew, with their groups' grants."
                effect += " To stop that, disable them."
            change = partial(users.delete, who, user)
            return confirm_removal(request, f"Delete {user}?", effect, change, reverse("users"))
        case _:
            raise BadRequest
    grants = Grant.objects.filter(Q(user=user) | Q(group__in=user.groups.all()))
    grants = grants.select_related("user", "group").order_by("pk")
    context = {
        "person": user,
        "is_admin": users.active_admins().filter(pk=user.pk).exists(),
        "grants": with_matched_namespaces(access, grants),
        "tokens": user.tokens.order_by("-pk"),
        "revoking": "user-token-revoke",
        "link": link,
        "origins": rbac_origins(Access(user)),
    }
    return forms.render_form_page(request, "user", context)


@admin_view("POST")
def revoke_token(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    token = get_object_or_404(ApiToken, pk=id)
    tokens.revoke(str(access.user), token)
    messages.success(request, f"The token “{token}” is revoked.")
    return redirect("user", token.user_id)
