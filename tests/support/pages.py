"""Reads what a page shows."""

import re
from html import unescape

# Django's `strip_tags` takes as long as rendering the page.
_TAG = re.compile(r'<(?:"[^"]*"|[^">])*>')


def text(answer):
    return " ".join(unescape(_TAG.sub("", answer.text)).split())


def tree_rows(answer):
    sections = answer.context.get("sections")
    return (
        [row for section in sections for row in section.tree]
        if sections
        else answer.context["tree"]
    )


def tree(answer):
    """Return each row's name, behind a dot for each level of depth."""
    return ["." * row.depth + _name(row) for row in tree_rows(answer)]


def follow(client, answer, name):
    (row,) = (row for row in tree_rows(answer) if name == _name(row))
    return client.get("/" + (row.fold or row.link))


def _name(row):
    return row.more or row.namespace or (row.workload.job_name if row.workload else str(row.queue))
