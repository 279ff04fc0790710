"""A page of the past: its banner, and links that keep its time."""

import re
from datetime import UTC, datetime, timedelta
from html import escape, unescape
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.http import HttpRequest
from django.urls import Resolver404, get_script_prefix, resolve
from django.utils import timezone

TIME_PARAMETERS = ("at", "tz")

_LINK = re.compile(r'(<a [^>]*?href=")([/?][^"]*)("[^>]*>)')
_STEPS = {"1 day": timedelta(days=1), "1 h": timedelta(hours=1), "10 min": timedelta(minutes=10)}


class Picker(NamedTuple):
    now: str  # The link back to it.
    earlier: list[tuple[str, str]]  # Each a label and a link.
    later: list[tuple[str, str]]


def in_url(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def picker(request: HttpRequest, at: datetime | None) -> Picker:
    now = timezone.now().replace(microsecond=0)

    def link(time: datetime | None) -> str:
        query = request.GET.copy()
        for name in ("page", "at") if time else ("page", *TIME_PARAMETERS, "from", "to"):
            query.pop(name, None)
        if time:
            query["at"] = in_url(time)
        return f"{request.path}?{query.urlencode(safe=':')}" if query else request.path

    start = at or now
    return Picker(
        link(None),
        [(label, link(start - step)) for label, step in _STEPS.items()],
        [
            (label, link(start + step))
            for label, step in reversed(_STEPS.items())
            if start + step < now
        ],
    )


def with_time(link: str, at: datetime) -> str:
    """Unchanged if its page cannot show the past."""
    url = urlsplit(link)
    if url.path and not _travels(url.path):
        return link
    query = [each for each in parse_qsl(url.query) if each[0] != "at"]
    return url._replace(query=urlencode([*query, ("at", in_url(at))], safe=":")).geturl()


def keeping_time(html: str, at: datetime) -> str:
    """In each link that is not marked `data-own-time`."""

    def timed(match: re.Match[str]) -> str:
        before, target, after = match.groups()
        if "data-own-time" in after:
            return match[0]
        return before + escape(with_time(unescape(target), at)) + after

    return _LINK.sub(timed, html)


def _travels(path: str) -> bool:
    try:
        return hasattr(resolve("/" + path.removeprefix(get_script_prefix())).func, "travels")
    except Resolver404:
        return False
