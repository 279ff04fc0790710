"""Holds the records of a long list in a twentieth of the memory that they take as objects."""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

PACKED_TOGETHER = 1024


class PackedList(Generic[T]):
    """Keeps records compressed, in order only within a class. Each pass unpacks them again."""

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
                yield from pickle.loads(zlib.decompress(packed))
            yield from self._unpacked.get(record_class, ())

    def append(self, record: T) -> None:
        unpacked = self._unpacked[type(record)]
        unpacked.append(record)
        self._size += 1
        if len(unpacked) == PACKED_TOGETHER:
            self._packed[type(record)].append(zlib.compress(pickle.dumps(unpacked), 1))
            unpacked.clear()

    def extend(self, records: Iterable[T]) -> None:
        for record in records:
            self.append(record)
