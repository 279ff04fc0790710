"""Lists the ways in which tools write a person's name into a label, which cannot hold `@`."""

import re
from hashlib import sha256

_MAX_LABEL_LENGTH = 63
_MAX_SLUG_PREFIX = 21  # JupyterHub's slug has 32 characters, of which `---` and a hash take 11.
# Argo Workflows writes the first in an email address, and the second in any other name.
_IN_PLACE_OF_AT = (".at.", "-", "_", ".", "-at-", "_at_")


def spellings_of(name: str) -> set[str]:
    """Return all that may stand for this name, with its ASCII letters in lower case.

    Each spelling of an email address keeps its domain."""
    spellings = {name, name.lower(), _hex_escaped(name.lower())}
    spellings |= {_hashed_slug(name), _hashed_slug(name.lower())}
    if name.isascii():  # These drop letters, and what is left may be another person's name.
        for replacement in _IN_PLACE_OF_AT:
            label = re.sub(r"[^-\w.]", "-", name.replace("@", replacement))
            spellings.add(label[-_MAX_LABEL_LENGTH:].strip("-_."))
        spellings.add(re.sub(r"[^-\w]", "", name)[:_MAX_LABEL_LENGTH])  # SkyPilot writes this.
    return {spelling.encode().lower().decode() for spelling in spellings if spelling}


def _hex_escaped(name: str) -> str:
    """Escape a name as Open Data Hub and older releases of JupyterHub do: `@` becomes `-40`."""
    return re.sub(r"[^a-z0-9]+", lambda match: "-" + match[0].encode().hex("-"), name)


def _hashed_slug(name: str) -> str:
    """Return what JupyterHub writes for a name that is no valid label value."""
    prefix = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:_MAX_SLUG_PREFIX].rstrip("-")
    if prefix[:1].isdigit():
        prefix = f"x-{prefix}"[:_MAX_SLUG_PREFIX]
    return f"{prefix or 'x'}---{sha256(name.encode()).hexdigest()[:8]}"
