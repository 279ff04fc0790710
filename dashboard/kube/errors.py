"""What can go wrong with a cluster. Each message is for people, and says what to do."""

_MOST_WORDS = 600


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
