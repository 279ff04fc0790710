from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from dashboard.demo.launch import NAME
from dashboard.demo.organisation import MEMBER_NAMESPACE
from dashboard.models import Role
from dashboard.models.accounts import get_or_create_user, set_role


@login_not_required
@require_POST
def sign_in(request: HttpRequest) -> HttpResponse:
    """One click, and only in the demo. The role holds on the simulated cluster alone."""
    role = request.POST.get("role", "")
    if not settings.DEMO or role not in (Role.ADMIN, Role.MEMBER):
        raise Http404
    user, _ = get_or_create_user(f"demo-{role}")
    set_role(user, role, namespaces=[MEMBER_NAMESPACE] if role == Role.MEMBER else [], cluster=NAME)
    login(request, user)
    return redirect("cascade")
