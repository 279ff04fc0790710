"""What can go wrong with a cluster. Each message is for people, and says what to do."""

import re
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote

from msgspec import Struct

HIDDEN = "[hidden]"
_FRAGMENT_LENGTH = 12  # A shorter piece of a credential may well be an ordinary word.
_MOST_WORDS = 600


class Confidential(Struct, frozen=True):
    """Its fields hold credentials, so its `repr` shows none of them."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({HIDDEN})"


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide the secrets in another program's words, also where they are encoded or cut short.

    A server, a proxy or a plugin may well quote what it was given."""
    forms = {form for secret in secrets if secret for form in _forms(secret)}
    fragments = {
        form[start : start + _FRAGMENT_LENGTH]
        for form in forms
        for start in range(len(form) - _FRAGMENT_LENGTH + 1)
    }
    pieces: list[str] = []
    shown_from = 0
    for start in range(len(text) - _FRAGMENT_LENGTH + 1):
        if text[start : start + _FRAGMENT_LENGTH] in fragments:
            if start > shown_from or not pieces:
                pieces += [text[shown_from:start], HIDDEN]
            shown_from = start + _FRAGMENT_LENGTH
    text = "".join(pieces) + text[shown_from:]
    for form in sorted(forms, key=len, reverse=True):
        if len(form) < _FRAGMENT_LENGTH:
            text = re.sub(rf"(?:(?<![\w-])|(?<=%\w\w)){re.escape(form)}(?![\w-])", HIDDEN, text)
    return text


def _forms(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    forms = {secret, repr(data)[2:-1], quote(data, safe=""), b64encode(data).decode()}
    # Inside a longer text, the base64 of a secret depends on the offset at which it starts.
    for offset in (1, 2):
        if len(shifted := b64encode(data[offset:]).decode()) >= _FRAGMENT_LENGTH:
            forms.add(shifted)
    return forms


class KubeError(Exception):
    """Also stands for any answer that has no class of its own."""

    status = 0  # With `words`, of the server's answer, if there was one.
    words = ""


class NotConfigured(KubeError):
    """There is no usable kubeconfig, context or service account."""


class Unreachable(KubeError):
    """No connection came about, so nothing was sent."""


class NoAnswer(KubeError):
    """The request may have arrived, but its answer did not."""


class Unauthorized(KubeError):
    """401."""


class Forbidden(KubeError):
    """403: RBAC, or on a write also a webhook."""


class NotFound(KubeError):
    """404."""


class Outdated(KubeError):
    """409: the object is no longer the version that a patch names."""


class ServerFailed(KubeError):
    """5xx. A write may have been stored all the same."""


class Expired(KubeError):
    """410: the server no longer has the changes since our cursor."""


class Throttled(KubeError):
    """429: the server is overloaded, or its cache of the kind is still filling."""


class TooLarge(KubeError):
    """The answer is larger than its reader takes."""


class DumpError(Exception):
    """A file that cannot be taken as `kubectl get` output, or as manifests."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def one_line(text: str) -> str:
    """Makes another program's words fit into a message."""
    return " ".join(text.replace("\x00", "").split())[:_MOST_WORDS]


def error_for(status: int, words: str) -> KubeError:
    """`words` are the server's own."""
    error = _error_for(status, f"{status}: {words}" if words else str(status))
    error.status, error.words = status, words
    return error


def _error_for(status: int, said: str) -> KubeError:
    match status:
        case 401:
            return Unauthorized(
                f"The cluster rejected the credentials ({said}). "
                "Sign in to the cluster again, or renew the token in the kubeconfig."
            )
        case 403:
            return Forbidden(f"The cluster refused ({said}).")
        case 404:
            return NotFound(f"The cluster has no such object or API ({said}).")
        case 409:
            return Outdated(f"The object changed meanwhile ({said}). Try again.")
        case 410:
            return Expired(
                f"The list expired while it was read ({said}). The next poll starts it anew."
            )
        case 429:
            return Throttled(
                f"The API server is busy or still starting ({said}). "
                "The next poll tries again. If this lasts, raise QUEUEDECK_POLL_SECONDS."
            )
    if status >= 500:
        return ServerFailed(
            f"The API server failed ({said}). "
            "Check it, and that the scheduler's controller is running."
        )
    return KubeError(f"The cluster refused ({said}).")
