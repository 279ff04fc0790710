"""Defines the forms of the access pages, and the helpers that their views share."""

import re
from collections.abc import Callable
from functools import wraps
from hashlib import sha256
from typing import Any
from uuid import uuid4

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import Group, User
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.core.cache import cache
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.paginator import Page
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from dashboard.accounts import tokens, users
from dashboard.accounts.claims import MAX_NAME_LENGTH
from dashboard.domain.quantity import pluralize
from dashboard.kube.kinds import NAMESPACE_NAME
from dashboard.models import Grant, Role
from dashboard.queries.access import Access
from dashboard.queries.filters import Search
from dashboard.views.base import View, get_access, paginate, search_text

MAX_TOKENS = 100
_LIFETIMES = [(1, "1 day"), (7, "7 days"), (30, "30 days"), (90, "90 days"), (365, "1 year")]
_SCOPES = [("read", "Only read"), ("act", "Do all that you may")]
_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL_PART}"
_LABEL = re.compile(rf"(?P<key>{_LABEL_KEY})==?(?P<value>({_LABEL_PART})?)", re.ASCII)


def admin_view(*methods: str, of_all_clusters: bool = True) -> Callable[[View], View]:
    """Restrict a view to admins and to these methods, and pass it the user's `Access`."""

    def decorate(view: View) -> View:
        @wraps(view)
        @require_http_methods([*methods, "HEAD"] if "GET" in methods else [*methods])
        @never_cache
        def guarded(request: HttpRequest, **parts: Any) -> HttpResponse:
            access = get_access(request)
            if of_all_clusters and not access.manages_people:
                raise PermissionDenied("This is for admins of all clusters.")
            if not (of_all_clusters or access.administers):
                raise PermissionDenied("This is for admins.")
            return view(request, access, **parts)

        return guarded

    return decorate


def search_and_paginate(request: HttpRequest, rows: QuerySet[Any], *fields: str) -> Page[Any]:
    return paginate(request, Search(*fields).filter(rows, search_text(request)))


def render_form_page(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    """Render an access page, with status 400 if a submitted form in its context has errors."""
    submitted = (value for value in context.values() if getattr(value, "is_bound", False))
    status = 400 if any(form.errors for form in submitted) else 200
    context = context | {"request_id": uuid4()}
    return render(request, f"access/{template}.html", context, status=status)


def is_resubmitted(request: HttpRequest) -> bool:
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
    """Show what a removal would do, and carry it out once confirmed. Then redirect to `back`."""
    is_dry = "confirmed" not in request.POST
    context: dict[str, Any] = {"question": question, "effect": effect, "back": back}
    try:
        timers = users.reduce_access(change, is_dry=is_dry)
    except users.LastAdmin as error:
        return render(request, "access/confirm.html", context | {"error": error}, status=409)
    if is_dry:
        administered = get_access(request).administers
        timers = [timer for timer in timers if administered & {"", timer.cluster.name}]
        return render(request, "access/confirm.html", context | {"lost": timers})
    cancelled = f" {pluralize(len(timers), 'timed action')} will not run." if timers else ""
    messages.success(request, f"Done.{cancelled}")
    return redirect(back)


def _text_field(
    label: str, max_length: int, placeholder: str = "", datalist: str = "", **options: Any
) -> forms.Field:
    attributes = {"placeholder": placeholder, "list": datalist, "autocomplete": "off"}
    widget = forms.TextInput({name: value for name, value in attributes.items() if value})
    return forms.CharField(label=label, max_length=max_length, widget=widget, **options)


def _split_list(text: str) -> list[str]:
    return re.sub(r"\s*=\s*", "=", text).replace(",", " ").split()


class GrantForm(forms.Form):
    holder_kind = forms.ChoiceField(label="To a", choices=[("group", "Group"), ("user", "User")])
    holder = _text_field(
        "Named", MAX_NAME_LENGTH, datalist="holders", help_text="A group as your provider names it."
    )
    role = forms.ChoiceField(choices=Role.choices[::-1])
    cluster = _text_field("On the cluster", 300, "All clusters", "clusters", required=False)
    namespaces = _text_field("Namespaces", 20_000, "vision, speech", required=False)
    labels = _text_field("Plus any labelled", 2000, "team=vision", required=False)

    def __init__(self, access: Access, data: Any, initial: dict[str, str]) -> None:
        super().__init__(data, initial=initial)
        self.access = access
        if not access.manages_people:
            choices = [(name, name) for name in sorted(access.administers)]
            self.fields["cluster"] = forms.ChoiceField(label="On the cluster", choices=choices)

    def clean_cluster(self) -> str:
        """Accept a cluster that is not stored yet, unless its name looks like a mistake."""
        name, stored = self.cleaned_data["cluster"], self.access.cluster_names
        if name in (*stored, *self.access.administers):
            return str(name)
        if similar := [known for known in stored if known.lower() == name.lower()]:
            raise ValidationError(f"Do you mean {similar[0]}?")
        if "," in name or name.lower() in ("all", "all clusters", "*"):
            raise ValidationError("Name one cluster, or leave it empty for all.")
        return str(name)

    def clean_namespaces(self) -> list[str]:
        names = sorted(set(_split_list(self.cleaned_data["namespaces"])))
        for name in names:
            if not re.fullmatch(NAMESPACE_NAME, name):
                raise ValidationError(f"“{name}” is not a namespace's name.")
        return names

    def clean_labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        for item in _split_list(self.cleaned_data["labels"]):
            if not (label := _LABEL.fullmatch(item)):
                raise ValidationError(f"“{item}” is not KEY=VALUE, such as team=vision.")
            if labels.setdefault(label["key"], label["value"]) != label["value"]:
                raise ValidationError(
                    "A namespace must have all of them, so give each value a grant of its own."
                )
        return dict(sorted(labels.items()))

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        if data["role"] != Role.MEMBER and (data["namespaces"] or data["labels"]):
            role = data["role"].capitalize()
            self.add_error("role", f"{role}s see every namespace. Choose member.")
        elif data["role"] == Role.MEMBER and not (data["namespaces"] or data["labels"]):
            self.add_error("namespaces", "A member needs namespaces, labels, or both.")
        if error := self._holder_error(data["holder_kind"], data["holder"]):
            self.add_error("holder", error)
        return data

    def _holder_error(self, kind: str, name: str) -> str:
        """Return what is wrong with the user or group, or an empty string.

        A new group is accepted unless it looks like a typo. Suggestions name people, so only admins
        of all clusters get them.
        """
        users, groups = User.objects.all(), Group.objects.all()
        if (users.filter(username=name) if kind == "user" else groups.filter(name=name)).exists():
            return ""
        if self.access.manages_people:
            if group := groups.filter(name__iexact=name).first():
                return f"Do you mean the group {group}?"
            if user := users.filter(Q(username__iexact=name) | Q(email__iexact=name)).first():
                return f"Do you mean the user {user}?"
        return "No such user. One from your provider must sign in first." if kind == "user" else ""

    @property
    def grant(self) -> Grant:
        names = ("role", "cluster", "namespaces", "labels")
        return Grant(**{name: self.cleaned_data[name] for name in names})


class UserForm(forms.Form):
    name = _text_field("Name", MAX_NAME_LENGTH, validators=[UnicodeUsernameValidator()])

    def clean_name(self) -> str:
        name = str(User.normalize_username(self.cleaned_data["name"]))
        if len(name) > MAX_NAME_LENGTH or User.objects.filter(username__iexact=name).exists():
            raise ValidationError("That name is taken.")
        return name


class GroupForm(forms.Form):
    name = _text_field("Name", MAX_NAME_LENGTH)

    def clean_name(self) -> str:
        if Group.objects.filter(name=self.cleaned_data["name"]).exists():
            raise ValidationError("That name is taken.")
        return str(self.cleaned_data["name"])


class MemberForm(forms.Form):
    user = _text_field("Local user", MAX_NAME_LENGTH)

    def clean_user(self) -> User:
        user = User.objects.filter(username=self.cleaned_data["user"]).first()
        if user is None:
            raise ValidationError("No such user.")
        if hasattr(user, "identity"):
            raise ValidationError("Their groups come from your provider. Change them there.")
        return user


class TokenForm(forms.Form):
    name = _text_field("Name", tokens.MAX_NAME_LENGTH, "What will use it")
    days = forms.TypedChoiceField(label="Expires in", coerce=int, initial=30, choices=_LIFETIMES)
    scope = forms.ChoiceField(label="It may", choices=_SCOPES)

    def __init__(self, user: User, data: Any) -> None:
        super().__init__(data)
        self.user = user

    def clean_name(self) -> str:
        if self.user.tokens.filter(name=self.cleaned_data["name"]).exists():
            raise ValidationError("You have a token of that name. Revoke it, or take another.")
        if self.user.tokens.count() >= MAX_TOKENS:
            raise ValidationError(f"You have {MAX_TOKENS} tokens. Revoke one first.")
        return str(self.cleaned_data["name"])
