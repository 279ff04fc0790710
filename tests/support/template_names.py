"""Fails a test whose page asks for a name that it was not given. Django shows that as nothing."""

import pytest
from django.http import QueryDict
from django.template import VariableDoesNotExist

# Names that a template may be rendered without.
OPTIONAL = {
    # The frame of an error page or of a sign-in page.
    *("current_cluster", "health", "is_demo", "is_refresh", "messages", "moment", "oldest"),
    *("picker", "same_cluster", "troubled", "typed_search", "user"),
    # The options of parts.
    *("action", "ancestors", "clears", "counts_caption", "heading", "hint", "in_words"),
    *("is_placed", "links", "list", "names_cluster", "names_object", "namespace_link", "note"),
    *("order", "problems", "queue", "reloads", "span", "style"),
    # What a view gives for some objects or users only.
    *("admin_groups", "chart_url", "evicted", "explanation", "fit_link", "form", "holders"),
    *("is_ready", "is_shrinking", "job_name", "local_position", "occupants", "own_findings"),
    *("error", "lost", "plan", "resumes", "room", "shortcuts", "superusers", "waiting"),
    # A report's parameters, and a widget's attribute.
    *("from", "group", "period", "resource", "to", "tz", "class"),
}


def fail_on_missing_name(record):
    """A log filter. It drops Django's notes of the names that may be missing."""
    if not record.exc_info:
        return True
    if isinstance(error := record.exc_info[1], VariableDoesNotExist):
        name, holder = error.params
        if not (name in OPTIONAL or holder is None or isinstance(holder, QueryDict)):
            # Not an Exception, which the operators of `if` would swallow.
            pytest.fail(f"{record.getMessage()} If it may be missing, add it to {__name__}.")
    return False
