"""Fails a test whose page asks for a name that it was not given. Django shows that as nothing."""

import pytest
from django.http import QueryDict
from django.template import VariableDoesNotExist
from django.template.context import BaseContext

# Names that a template may be rendered without.
OPTIONAL = {
    # The frame of an error page or of a sign-in page.
    *("current_cluster", "health", "is_demo", "is_refresh", "messages", "moment", "oldest"),
    *("picker", "rights", "same_cluster", "stalls", "troubled", "typed_search", "user"),
    # The options of parts.
    *("action", "ancestors", "clears", "counts_caption", "heading", "hint", "in_words"),
    *("is_placed", "links", "list", "names_cluster", "names_object", "namespace_link", "note"),
    *("is_capacity", "order", "problems", "queue", "reloads", "span", "style"),
    # What a view gives for some objects or users only.
    *("admin_groups", "chart_url", "evicted", "explanation", "fit_link", "form", "holders"),
    *("is_ready", "is_shrinking", "local_position", "occupants", "own_findings"),
    *("error", "lost", "plan", "resumes", "room", "shortcuts", "superusers", "waiting"),
}
OPTIONAL_MEMBERS = {
    "dict": {"from", "group", "period", "resource", "to", "tz", "class"},  # Reports and widgets.
    "Queue": {"job_name"},  # An action's target is a workload or a queue.
}


def fail_on_missing_name(record):
    """A log filter. It drops Django's notes of the names that may be missing."""
    if not record.exc_info:
        return True
    error = record.exc_info[1]
    if isinstance(error, VariableDoesNotExist) and not _may_be_missing(*error.params):
        # Not an Exception, which the operators of `if` would swallow.
        name, page = record.args
        raise pytest.fail.Exception(
            f"{page}, or a part of it, uses {name!r}, which it was not given. Check the spelling. "
            "If it may be missing, list it in tests/support/template_names.py.",
            pytrace=False,
        ) from None
    return False


def _may_be_missing(name, holder):
    if holder is None or isinstance(holder, QueryDict):
        return True
    if isinstance(holder, BaseContext):
        return name in OPTIONAL
    return name in OPTIONAL_MEMBERS.get(type(holder).__name__, ())
