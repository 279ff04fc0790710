"""Keeps Python's garbage collector out of the way of large polls and pages."""

import gc


def collect_seldom() -> None:
    """Exempt the loaded code from garbage collection, and collect less often.

    A poll or a chart makes many objects at once, which would set off collections of all objects."""
    gc.freeze()
    gc.set_threshold(50_000)
