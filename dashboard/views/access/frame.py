"""What the access pages share."""

from collections.abc import Callable
from functools import wraps
from hashlib import sha256
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.contrib import messages
from django.core.cache import cache
from django.core.exceptions import PermissionDenied
from django.core.paginator import Page
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from dashboard.accounts import removals
from dashboard.domain.units import say_count
from dashboard.queries.filters import Search
from dashboard.views.frame import View, access_of, asked_page, typed_words


def for_admins(*methods: str, of_all: bool = True) -> Callable[[View], View]:
    """The view gets the user's `Access` after the request."""

    def decorate(view: View) -> View:
        @wraps(view)
        @require_http_methods([*methods, *["HEAD"] * ("GET" in methods)])
        @never_cache
        def guarded(request: HttpRequest, **parts: Any) -> HttpResponse:
            access = access_of(request)
            if not (access.manages_people if of_all else access.administers):
                raise PermissionDenied(f"This is for admins{' of all clusters' * of_all}.")
            return view(request, access, **parts)

        return guarded

    return decorate


def searched(request: HttpRequest, rows: QuerySet[Any], *fields: str) -> Page[Any]:
    return asked_page(request, Search(*fields).filter(rows, typed_words(request)))


def with_form(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    forms = (each for each in context.values() if getattr(each, "is_bound", False))
    status = 400 if any(each.errors for each in forms) else 200
    context = context | {"request_id": uuid4()}
    return render(request, f"access/{template}.html", context, status=status)


def is_sent_again(request: HttpRequest) -> bool:
    """Note that this form has been sent, and tell whether it had been before.

    Call it in the transaction that does the form's work, so that a failure can be tried again.
    """
    if "request_id" not in request.POST:
        return False
    digest = sha256(f"{request.path}?{request.POST.urlencode()}".encode()).hexdigest()
    return not cache.add(f"sent-form:{digest}", True, settings.SESSION_COOKIE_AGE)


def confirm_removal(
    request: HttpRequest, question: str, effect: str, change: Callable[[], None], back: str
) -> HttpResponse:
    """The first POST only shows what would follow. `back` is where it all ends."""
    is_dry = "confirmed" not in request.POST
    context: dict[str, Any] = {"question": question, "effect": effect, "back": back}
    try:
        lost = removals.remove(change, is_dry=is_dry)
    except removals.LastAdmin as error:
        return render(request, "access/confirm.html", context | {"error": error}, status=409)
    if is_dry:
        own = access_of(request).administers
        lost = [each for each in lost if own & {"", each.cluster.name}]
        return render(request, "access/confirm.html", context | {"lost": lost})
    cancelled = f" {say_count(len(lost), 'timed action')} will not run." if lost else ""
    messages.success(request, f"Done.{cancelled}")
    return redirect(back)
