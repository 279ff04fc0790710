"""What a live look-up must know of a scheduler."""

from typing import Protocol


class Lookups(Protocol):
    pass
