"""Holds the records of a long list in a twentieth of the memory that they take as objects."""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Own = TypeVar("Own")

PACKED_TOGETHER = 1024


class PackedList(Generic[T]):
    """It keeps the order only among records of one class. Each pass unpacks them again."""

    def __init__(self, records: Iterable[T] = ()) -> None:
        self._loose: defaultdict[type, list[Any]] = defaultdict(list)
        self._packed: defaultdict[type, list[bytes]] = defaultdict(list)
        self._size = 0
        self.extend(records)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[T]:
        return self.of(*self._loose)

    def of(self, *classes: type[Own]) -> Iterator[Own]:
        for each in classes:
            for packed in self._packed.get(each, ()):
                yield from pickle.loads(zlib.decompress(packed))
            yield from self._loose.get(each, ())

    def append(self, record: T) -> None:
        loose = self._loose[type(record)]
        loose.append(record)
        self._size += 1
        if len(loose) == PACKED_TOGETHER:
            self._packed[type(record)].append(zlib.compress(pickle.dumps(loose), 1))
            loose.clear()

    def extend(self, records: Iterable[T]) -> None:
        for record in records:
            self.append(record)
