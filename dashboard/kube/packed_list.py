"""Holds the records of a long list in a twentieth of the memory that they take as objects."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import GenericAlias
from typing import Any, Generic, TypeVar

from msgspec import json

T = TypeVar("T")
R = TypeVar("R")

PACKED_TOGETHER = 1024


class PackedList(Generic[T]):
    """Keeps records compressed, in order only within a class. Each pass unpacks them again.

    They are packed as JSON, so that each is later stored as the same text as if it never was. A
    pickle would copy a field's default, and msgspec leaves out only the default itself."""

    def __init__(self, records: Iterable[T] = ()) -> None:
        self._unpacked: defaultdict[type, list[Any]] = defaultdict(list)
        self._packed: defaultdict[type, list[bytes]] = defaultdict(list)
        self._size = 0
        self.extend(records)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[T]:
        return self.of(*self._unpacked)

    def of(self, *classes: type[R]) -> Iterator[R]:
        """Yield the records that are of exactly these classes."""
        for record_class in classes:
            for packed in self._packed.get(record_class, ()):
                yield from json.decode(
                    zlib.decompress(packed), type=GenericAlias(list, record_class)
                )
            yield from self._unpacked.get(record_class, ())

    def append(self, record: T) -> None:
        unpacked = self._unpacked[type(record)]
        unpacked.append(record)
        self._size += 1
        if len(unpacked) == PACKED_TOGETHER:
            self._packed[type(record)].append(zlib.compress(json.encode(unpacked), 1))
            unpacked.clear()

    def extend(self, records: Iterable[T]) -> None:
        for record in records:
            self.append(record)
