"""Where Volcano keeps what a live look-up shows."""


class VolcanoLookups:
    pass
