"""Plotly's script, served from its Python package."""

import gzip
from functools import cache
from importlib.metadata import version
from importlib.resources import files

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

PLOTLY_PATH = f"static/plotly-{version('plotly')}.min.js"


@login_not_required
@require_safe
@cache_control(public=True, max_age=365 * 24 * 3600, immutable=True)
@vary_on_headers("Accept-Encoding")
def plotly(request: HttpRequest) -> HttpResponse:
    """One file of the plotly package, compressed once: that takes a second."""
    if "gzip" not in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(gzip.decompress(_compressed_plotly()), content_type="text/javascript")
    return HttpResponse(
        _compressed_plotly(), content_type="text/javascript", headers={"Content-Encoding": "gzip"}
    )


@cache
def _compressed_plotly() -> bytes:
    return gzip.compress((files("plotly") / "package_data" / "plotly.min.js").read_bytes(), 6)
