"""The users, and the page of one."""

from functools import partial

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import Group, User
from django.core.exceptions import BadRequest
from django.db import transaction
from django.db.models import Count, Q
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from dashboard.accounts import people, tokens
from dashboard.accounts.links import sign_in_path
from dashboard.models import ApiToken, Grant
from dashboard.queries.access import Access
from dashboard.views.access.forms import UserForm
from dashboard.views.access.frame import (
    confirm_removal,
    for_admins,
    is_sent_again,
    searched,
    with_form,
)
from dashboard.views.access.grants import with_reach
from dashboard.views.access.origins import rbac_origins


@for_admins("GET", "POST")
def user_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = UserForm(request.POST or None)
    if form.is_valid():
        user, _ = people.get_or_create_user(form.cleaned_data["name"], str(access.user))
        messages.success(request, f"Now give {user} a role, and a sign-in link.")
        return redirect("user", user.pk)
    rows = User.objects.select_related("identity").annotate(token_count=Count("tokens"))
    rows = rows.prefetch_related("grants", "groups__grants").order_by(Lower("username"))
    page = searched(request, rows, "username", "first_name", "email")
    admins = set(people.admins())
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
            people.set_active(who, user, True)
            return redirect(request.path)
        case "disable":
            change = partial(people.set_active, who, user, False)
            effect = f"{lost} They cannot sign in until they are enabled again."
            return confirm_removal(request, f"Disable {user}?", effect, change, request.path)
        case "delete":
            effect = f"{lost} Their grants and tokens are deleted; the audit trail stays."
            if hasattr(user, "identity"):
                effect += (
                    " They can sign in anew, with their groups' grants. To stop that, disable them."
                )
            change = partial(people.delete, who, user)
            return confirm_removal(request, f"Delete {user}?", effect, change, reverse("users"))
        case _:
            raise BadRequest
    held = Grant.objects.filter(Q(user=user) | Q(group__in=user.groups.all()))
    context = {
        "person": user,
        "is_admin": people.admins().filter(pk=user.pk).exists(),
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
