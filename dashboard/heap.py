"""Keeps Python's garbage collector out of the way of large polls and pages."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_BLOCKS_LEFT = 100_000  # That is about 10 MB.


def collect_seldom() -> None:
    """Exempt the loaded code from garbage collection, and collect less often.

    A poll or a chart makes many objects at once, which would set off collections of all objects."""
    gc.freeze()
    gc.set_threshold(50_000)


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """Collect garbage after the block, if it has left much behind.

    A scheduler's snapshot has cycles. Those of several polls would pile up until a collection."""
    before = sys.getallocatedblocks()
    yield
    if sys.getallocatedblocks() - before > _MAX_BLOCKS_LEFT:
        gc.collect()
