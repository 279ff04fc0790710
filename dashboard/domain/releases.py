"""The releases that a scheduler may be running."""

import re
from dataclasses import dataclass

Number = tuple[int, int, int]

_TAG = re.compile(r"v?(\d)\.(\d{1,3})(?:\.(\d{1,3}))?([-_+].*|\.\D.*)?", re.ASCII)
_PRE_RELEASE = re.compile(r"-(alpha|beta|rc|devel)")


@dataclass(frozen=True)
class Releases:
    """These are all releases from `first` up to `end`, which is not one of them."""

    first: Number = (0, 0, 0)
    end: Number = (10, 0, 0)

    def __and__(self, other: "Releases") -> "Releases":
        return Releases(max(self.first, other.first), min(self.end, other.end))

    def __bool__(self) -> bool:
        return self.first < self.end

    def are_all(self, other: "Releases") -> bool:
        return self & other == self


def since(major: int, minor: int, patch: int = 0) -> Releases:
    return Releases(first=(major, minor, patch))


def before(major: int, minor: int, patch: int = 0) -> Releases:
    return Releases(end=(major, minor, patch))


def tagged(tag: str | None) -> Releases | None:
    """Return the releases that an image's tag stands for, or None if it names none."""
    match = _TAG.fullmatch(tag or "")
    if not match:
        return None
    major, minor = int(match[1]), int(match[2])
    if match[3] is None:
        return since(major, minor) & before(major, minor + 1)
    patch = int(match[3])
    if not patch and _PRE_RELEASE.match(match[4] or ""):
        # It was cut at some point after the minor release before it.
        return since(major, max(0, minor - 1)) & before(major, minor, 1)
    return since(major, minor, patch) & before(major, minor, patch + 1)
