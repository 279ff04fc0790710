"""Defines a row of a scheduler's table of what differs between its releases."""

from collections.abc import Mapping
from typing import NamedTuple

from dashboard.domain.records import Releases, Version


class FeatureGate(NamedTuple):
    name: str
    switchable: Releases = Releases()  # In other releases, the behavior does not depend on it.
    on_by_default: Releases = Releases()

    def allows(self, release: Version, settings: Mapping[str, bool]) -> bool:
        if not _contains(self.switchable, release):
            return True
        return settings.get(self.name, _contains(self.on_by_default, release))


class ReleaseBehavior:
    """Describes something that only some releases do, or only under a feature gate."""

    def __init__(self, description: str, *parts: Releases | FeatureGate) -> None:
        """Take the words after "Some releases", the releases that can do so, and the gates."""
        self.description = description
        self.releases = [part for part in parts if isinstance(part, Releases)] or [Releases()]
        self.gates = [part for part in parts if isinstance(part, FeatureGate)]

    def answers(self, possible: Releases, settings: Mapping[str, bool]) -> list[bool]:
        """Return the answer for each stretch of the possible releases, from the oldest."""
        ranges = list(self.releases)
        for gate in self.gates:
            ranges += [gate.switchable, gate.on_by_default]
            if gate.name in settings:  # A scheduler does not start with an unknown gate.
                possible = possible & Releases(first=gate.switchable.first) or possible
        edges = {edge for span in ranges for edge in (span.first, span.end)}
        return [
            any(_contains(span, release) for span in self.releases)
            and all(gate.allows(release, settings) for gate in self.gates)
            for release in sorted({possible.first, *edges})
            if _contains(possible, release)
        ]

    def word_assumption(self, scheduler: str, is_assumed: bool) -> str:
        return (
            f"Some releases of {scheduler} {self.description}. This answer assumes that yours "
            f"{'does' if is_assumed else 'does not'}, because the release could not be read from "
            f"{scheduler}'s Deployment."
        )


def _contains(releases: Releases, release: Version) -> bool:
    return releases.first <= release < releases.end
