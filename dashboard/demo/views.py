"""Lets a visitor sign in to the demo with one click."""

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path
from django.views.decorators.http import require_POST

from dashboard.accounts.sign_in import next_page
from dashboard.accounts.users import get_or_create_user, set_active, set_role
from dashboard.demo.clusters import CLUSTERS
from dashboard.demo.submitters import MEMBER_NAMESPACE
from dashboard.models import Role

_WHO = "the demo"


@login_not_required
@require_POST
def sign_in(request: HttpRequest) -> HttpResponse:
    """Sign in as the demo's admin or member, whose role holds on the simulated clusters alone."""
    role = request.POST.get("role", "")
    if not settings.DEMO or role not in (Role.ADMIN, Role.MEMBER):
        raise Http404
    user, _ = get_or_create_user(f"demo-{role}", _WHO)
    set_active(_WHO, user, True)  # One visitor must not lock out the next.
    namespaces = [MEMBER_NAMESPACE] if role == Role.MEMBER else []
    for cluster in CLUSTERS:
        set_role(user, role, cluster.name, namespaces, _WHO)
    login(request, user)
    return redirect(next_page(request) or "cascade")


urlpatterns = [path("sign-in/", sign_in, name="demo-sign-in")]
