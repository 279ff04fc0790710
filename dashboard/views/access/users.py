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
from dashboard.accounts.users import active_admins, delete, get_or_create_user, set_active
from dashboard.models import ApiToken, Cluster, Grant
from dashboard.queries.access import Access
from dashboard.queries.missing_namespaces import NamespaceCheck
from dashboard.queries.namespaces import namespaces_of
from dashboard.views.access.forms import (
    GrantForm,
    GroupForm,
    MemberForm,
    UserForm,
    confirm_removal,
    for_admins,
    is_sent_again,
    searched,
    with_form,
)
from dashboard.views.access.origins import rbac_origins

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
    holder = User.objects.get(username=name) if is_user else users.get_or_create_group(name, who)
    is_new = users.give(who, holder, grant)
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
        partial(users.take, str(access.user), grant),
        reverse("account" if is_own else "grants"),
    )


@for_admins("GET", of_all=False)
def change_list(request: HttpRequest, access: Access) -> HttpResponse:
    rows = access.access_changes().order_by("-pk")
    page = searched(request, rows, "who", "what", "name", "detail")
    return render(request, "access/changes.html", {"page": page})


@for_admins("GET", "POST")
def group_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = GroupForm(request.POST or None)
    if form.is_valid():
        group = users.get_or_create_group(form.cleaned_data["name"], str(access.user))
        return redirect("group", group.pk)
    rows = Group.objects.annotate(size=Count("user")).prefetch_related("grants")
    has_grant = Exists(Grant.objects.filter(group=OuterRef("pk")))
    page = searched(request, rows.order_by(has_grant.desc(), Lower("name")), "name")
    context = {"form": form, "page": page, "admin_groups": settings.ADMIN_GROUPS}
    return with_form(request, "groups", context)


@for_admins("GET", "POST")
def group_page(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    group, who = get_object_or_404(Group, pk=id), str(access.user)
    action = request.POST.get("action")
    if action == "delete":
        effect = "Its grants go with it. If your provider still lists it, it comes back with none."
        change = partial(users.delete, who, group)
        return confirm_removal(request, f"Delete {group}?", effect, change, reverse("groups"))
    form = MemberForm(request.POST or None)
    if form.is_valid():
        user = form.cleaned_data["user"]
        if action == "remove":
            question, effect = f"Take {user} out of {group}?", "They lose its grants at once."
            change = partial(users.regroup, who, user, leaves=[group])
            return confirm_removal(request, question, effect, change, request.path)
        users.regroup(who, user, joins=[group])
        return redirect(request.path)
    members = group.user_set.select_related("identity").order_by(Lower("username"))
    context = {
        "group": group,
        "is_admin": group.name in settings.ADMIN_GROUPS,
        "grants": with_reach(access, group.grants.order_by("pk")),
        "page": searched(request, members, "username", "first_name"),
        "form": form,
    }
    return with_form(request, "group", context)


@for_admins("GET", "POST")
def user_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = UserForm(request.POST or None)
    if form.is_valid():
        user, _ = get_or_create_user(form.cleaned_data["name"], str(access.user))
        messages.success(request, f"Now give {user} a role, and a sign-in link.")
        return redirect("user", user.pk)
    rows = User.objects.select_related("identity").annotate(token_count=Count("tokens"))
    rows = rows.prefetch_related("grants", "groups__grants").order_by(Lower("username"))
    page = searched(request, rows, "username", "first_name", "email")
    admins = set(active_admins())
    users = [(each, ["admin on all clusters"] if each in admins else _roles(each)) for each in page]
    uses_rbac = "true" in settings.RBAC.values()
    context = {"form": form, "page": page, "users": users, "uses_rbac": uses_rbac}
    return with_form(request, "users", context)


def _roles(user: User) -> list[str]:
    holders: list[User | Group] = [user, *user.groups.all()]
    return sorted({str(grant) for each in holders for grant in each.grants.all()})


@for_admins("GET", "POST")
def user_page(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    user, who, link = get_object_or_404(User, pk=id), str(access.user), ""
    lost = f"{user} is signed out at their next request, and their API tokens stop working."
    match request.POST.get("action"):
        case None:
            pass
        case "link" if user.is_active and not hasattr(user, "identity"):
            with transaction.atomic():
                if is_sent_again(request):  # A second link would withdraw the one handed out.
                    messages.warning(request, "That form has made its link already, and no other.")
                    return redirect(request.path)
                link = request.build_absolute_uri(sign_in_path(user, who))
        case "enable":
            set_active(who, user, True)
            return redirect(request.path)
        case "disable":
            change = partial(set_active, who, user, False)
            effect = f"{lost} They cannot sign in until they are enabled again."
            return confirm_removal(request, f"Disable {user}?", effect, change, request.path)
        case "delete":
            effect = f"{lost} Their grants and tokens are deleted; the audit trail stays."
            if hasattr(user, "identity"):
                effect += (
                    " They can sign in anew, with their groups' grants. To stop that, disable them."
                )
            change = partial(delete, who, user)
            return confirm_removal(request, f"Delete {user}?", effect, change, reverse("users"))
        case _:
            raise BadRequest
    held = Grant.objects.filter(Q(user=user) | Q(group__in=user.groups.all()))
    context = {
        "person": user,
        "is_admin": active_admins().filter(pk=user.pk).exists(),
        "grants": with_reach(access, held.select_related("user", "group").order_by("pk")),
        "tokens": user.tokens.order_by("-pk"),
        "revoking": "user-token-revoke",
        "link": link,
        "origins": rbac_origins(Access(user)),
    }
    return with_form(request, "user", context)


@for_admins("POST")
def revoke_token(request: HttpRequest, access: Access, id: int) -> HttpResponse:
    token = get_object_or_404(ApiToken, pk=id)
    tokens.revoke(str(access.user), token)
    messages.success(request, f"The token “{token}” is revoked.")
    return redirect("user", token.user_id)
