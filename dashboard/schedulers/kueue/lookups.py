"""Where Kueue keeps what a live look-up shows."""


class KueueLookups:
    pass
