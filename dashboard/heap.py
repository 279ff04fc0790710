"""Keeps Python's garbage collector out of the way of large polls and pages."""

import gc


def collect_seldom() -> None:
    """For a process that has loaded its code. A poll or a chart makes many objects at once, and
    would otherwise set off collections that go through all of the code's."""
    gc.freeze()
    gc.set_threshold(50_000)
