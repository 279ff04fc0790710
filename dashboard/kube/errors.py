"""Defines the errors of talking to a cluster. Each message is for people, and says what to do."""

import re
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote

from msgspec import Struct

HIDDEN = "[hidden]"
_FRAGMENT_LENGTH = 12  # A shorter piece of a credential may well be an ordinary word.
_MAX_CHARACTERS = 600


class Confidential(Struct, frozen=True):
    """Holds credentials, and so shows none of its fields in its `repr`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({HIDDEN})"


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide the secrets in another program's output, also where they are encoded or cut short.

    A server, a proxy or a plugin may well quote what it was given."""
    forms = {form for secret in secrets if secret for form in _encodings(secret)}
    fragments = {fragment for form in forms for fragment in _fragments(form)}
    pieces: list[str] = []
    shown_from = 0
    for start, fragment in enumerate(_fragments(text)):
        if fragment in fragments:
            if start > shown_from or not pieces:
                pieces += [text[shown_from:start], HIDDEN]
            shown_from = start + _FRAGMENT_LENGTH
    text = "".join(pieces) + text[shown_from:]
    for form in sorted(forms, key=len, reverse=True):
        if len(form) < _FRAGMENT_LENGTH:
            text = re.sub(rf"(?:(?<![\w-])|(?<=%\w\w)){re.escape(form)}(?![\w-])", HIDDEN, text)
    return text


def _fragments(text: str) -> list[str]:
    starts = range(len(text) - _FRAGMENT_LENGTH + 1)
    return [text[start : start + _FRAGMENT_LENGTH] for start in starts]


def _encodings(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    forms = {secret, repr(data)[2:-1], quote(data, safe=""), b64encode(data).decode()}
    # Inside a longer text, the base64 of a secret depends on the offset at which it starts.
    for offset in (1, 2):
        if len(shifted := b64encode(data[offset:]).decode()) >= _FRAGMENT_LENGTH:
            forms.add(shifted)
    return forms


class KubeError(Exception):
    """Talking to a cluster failed. This also stands for any status with no class of its own."""

    status = 0  # The HTTP status, if the server answered.
    server_message = ""  # The server's own message.


class NotConfigured(KubeError):
    """There is no usable kubeconfig, context or service account."""


class Unreachable(KubeError):
    """No connection came about, so nothing was sent."""


class NoAnswer(KubeError):
    """The request may have arrived, but its answer did not."""


class Unauthorized(KubeError):
    """The server rejected the credentials (401)."""


class Forbidden(KubeError):
    """RBAC refused the request, or a webhook refused a write (403)."""


class NotFound(KubeError):
    """The server has no such object or API (404)."""


class VersionConflict(KubeError):
    """The object no longer has the resourceVersion that a patch names (409)."""


class ServerFailed(KubeError):
    """The server failed (5xx). A write may have been stored all the same."""


class Expired(KubeError):
    """The server no longer has the changes since our resourceVersion (410)."""


class Throttled(KubeError):
    """The server is overloaded, or its cache of the kind is still filling (429)."""


class TooLarge(KubeError):
    """The answer is larger than its reader takes."""


class DumpError(Exception):
    """A file cannot be taken as `kubectl get` output, or as manifests."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def one_line(text: str) -> str:
    """Shorten another program's output to one line that fits into a message."""
    return " ".join(text.replace("\x00", "").split())[:_MAX_CHARACTERS]


def error_for(status: int, message: str) -> KubeError:
    """Return the error for an HTTP status and the server's own message."""
    error = _error_for(status, f"{status}: {message}" if message else str(status))
    error.status, error.server_message = status, message
    return error


def _error_for(status: int, answer: str) -> KubeError:
    match status:
        case 401:
            advice = "Sign in to the cluster again, or renew the token in the kubeconfig."
            return Unauthorized(f"The cluster rejected the credentials ({answer}). {advice}")
        case 403:
            return Forbidden(f"The cluster refused ({answer}).")
        case 404:
            return NotFound(f"The cluster has no such object or API ({answer}).")
        case 409:
            return VersionConflict(f"The object changed meanwhile ({answer}). Try again.")
        case 410:
            advice = "The next poll starts it anew."
            return Expired(f"The list expired while it was read ({answer}). {advice}")
        case 429:
            advice = "The next poll tries again. If this lasts, raise QUEUEDECK_POLL_SECONDS."
            return Throttled(f"The API server is busy or still starting ({answer}). {advice}")
    if status >= 500:
        advice = "Check it, and that the scheduler's controller is running."
        return ServerFailed(f"The API server failed ({answer}). {advice}")
    return KubeError(f"The cluster refused ({answer}).")
