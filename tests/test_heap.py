"""A large poll's garbage is collected at once, and a small poll pays for no collection."""

import gc
import weakref

import pytest

from dashboard.heap import collecting_afterwards


class Cycle:
    def __init__(self, size):
        self.itself, self.contents = self, [str(number) for number in range(size)]


@pytest.mark.parametrize(("size", "is_collected"), [(200_000, True), (100, False)])
def test_only_much_garbage_is_collected(size, is_collected):
    gc.disable()
    try:
        with collecting_afterwards():
            garbage = weakref.ref(Cycle(size))
        assert (garbage() is None) == is_collected
    finally:
        gc.enable()
