"""Answers an open page's refresh with as little work as is still right."""

import json
import time
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, HttpResponseNotModified

from dashboard.queries.access import Access
from dashboard.views import validity


def answer_refresh(
    request: HttpRequest, access: Access, render: Callable[[], HttpResponse]
) -> HttpResponse:
    tag = request.headers.get("If-None-Match", "")
    if validity.still_holds(tag, request, access):
        response: HttpResponse = HttpResponseNotModified(headers={"ETag": tag})
    else:
        response = render()
    if response.has_header("ETag"):
        response["Queuedeck-Times"] = _times(access)
    return response


def _times(access: Access) -> str:
    """From these, the browser keeps every age on the page moving."""
    polled = {
        each.pk: int(each.polled_at.timestamp())
        for each in access.visible_clusters
        if each.polled_at
    }
    return json.dumps({"now": int(time.time()), "polled": polled}, separators=(",", ":"))
