"""Where a browser goes once it has signed in."""

from urllib.parse import unquote, urlsplit

from django.contrib.auth import REDIRECT_FIELD_NAME
from django.http import HttpRequest
from django.urls import get_script_prefix, is_valid_path
from django.utils.http import url_has_allowed_host_and_scheme


def next_page(request: HttpRequest) -> str:
    """Return the URL that was asked for if it is a page of ours, and otherwise an empty string.

    Our host is not enough, because under a path prefix other applications share it.
    """
    url = request.POST.get(REDIRECT_FIELD_NAME, request.GET.get(REDIRECT_FIELD_NAME, ""))
    if not url_has_allowed_host_and_scheme(url, request.get_host(), request.is_secure()):
        return ""
    path, prefix = unquote(urlsplit(url).path), get_script_prefix()
    # A browser takes a backslash for a slash.
    if not path.startswith(prefix) or ".." in path.replace("\\", "/").split("/"):
        return ""
    return url if is_valid_path(f"/{path.removeprefix(prefix)}") else ""
