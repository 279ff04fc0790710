"""Which files belong together, where a repository has the queues of several clusters."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dashboard.domain.findings import ObjectName
from dashboard.domain.queues import Level, QueueRecord
from dashboard.lint.files import File
from dashboard.lint.objects import Manifest


class View(NamedTuple):
    objects: dict[ObjectName, Manifest]
    files: set[File]


@dataclass
class _Entry:
    """A folder, or a file."""

    own: View = field(default_factory=lambda: View({}, set()))
    entries: dict[str, "_Entry"] = field(default_factory=dict)

    @cached_property
    def first_view(self) -> View:
        return self.view_from(())

    def view_from(self, way: Sequence[str]) -> View:
        """What lies on the way, and then each other entry that has no rival among those before."""
        start = self.entries[way[0]].view_from(way[1:]) if way else self.own
        objects, files = dict(start.objects), set(start.files)
        for other in (
            each.first_view for name, each in self.entries.items() if name not in way[:1]
        ):
            shared = objects.keys() & other.objects.keys()
            if not any(_are_rivals(objects[key], other.objects[key]) for key in shared):
                objects |= {key: each for key, each in other.objects.items() if key not in shared}
                files |= other.files
        return View(objects, files)


def views(manifests: Sequence[Manifest]) -> Iterator[View]:
    """The objects of each cluster, with the files that no earlier one had."""
    ways = {file: _way_to(file) for file in dict.fromkeys(each.file for each in manifests)}
    root = _Entry()
    for each in manifests:
        entry = root
        for step in ways[each.file]:
            entry = entry.entries.setdefault(step, _Entry())
        entry.own.objects[each.key] = each
        entry.own.files.add(each.file)
    left = set(ways)
    for file, way in ways.items():
        if file in left:
            objects, files = root.view_from(way)
            yield View(objects, files & left)
            left -= files


def _are_rivals(one: Manifest, other: Manifest) -> bool:
    """The teams of one cluster may each carry a copy of a flavor, but not of a cluster queue."""
    if not one.source:
        return one.content != other.content
    is_queue = isinstance(one.record, QueueRecord) and one.record.level == Level.CLUSTER_QUEUE
    return is_queue or one.record != other.record


def _way_to(file: File) -> tuple[str, ...]:
    return Path(os.path.abspath(file.path)).parts  # noqa: PTH100  A link counts where it stands.
