"""The groups, and the page of one."""

from functools import partial

from django.conf import settings
from django.contrib.auth.models import Group
from django.db.models import Count, Exists, OuterRef
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from dashboard.accounts import people
from dashboard.models import Grant
from dashboard.queries.access import Access
from dashboard.views.access.forms import GroupForm, MemberForm
from dashboard.views.access.frame import confirm_removal, for_admins, searched, with_form
from dashboard.views.access.grants import with_reach


@for_admins("GET", "POST")
def group_list(request: HttpRequest, access: Access) -> HttpResponse:
    form = GroupForm(request.POST or None)
    if form.is_valid():
        group = people.get_or_create_group(form.cleaned_data["name"], str(access.user))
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
        change = partial(people.delete, who, group)
        return confirm_removal(request, f"Delete {group}?", effect, change, reverse("groups"))
    form = MemberForm(request.POST or None)
    if form.is_valid():
        user = form.cleaned_data["user"]
        if action == "remove":
            question, effect = f"Take {user} out of {group}?", "They lose its grants at once."
            change = partial(people.regroup, who, user, leaves=[group])
            return confirm_removal(request, question, effect, change, request.path)
        people.regroup(who, user, joins=[group])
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
