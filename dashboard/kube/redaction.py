"""Keeps credentials out of messages, which are logged, stored and shown."""

import re
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote

from msgspec import Struct

HIDDEN = "[hidden]"
_FRAGMENT_LENGTH = 12  # A shorter piece of a credential may well be an ordinary word.


class Confidential(Struct, frozen=True):
    """Its fields hold credentials, so its `repr` shows none of them."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({HIDDEN})"


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide the secrets in another program's words, also where they are encoded or cut short.

    A server, a proxy or a plugin may well quote what it was given."""
    forms = {form for secret in secrets if secret for form in _forms(secret)}
    fragments = {
        form[start : start + _FRAGMENT_LENGTH]
        for form in forms
        for start in range(len(form) - _FRAGMENT_LENGTH + 1)
    }
    pieces: list[str] = []
    shown_from = 0
    for start in range(len(text) - _FRAGMENT_LENGTH + 1):
        if text[start : start + _FRAGMENT_LENGTH] in fragments:
            if start > shown_from or not pieces:
                pieces += [text[shown_from:start], HIDDEN]
            shown_from = start + _FRAGMENT_LENGTH
    text = "".join(pieces) + text[shown_from:]
    for form in sorted(forms, key=len, reverse=True):
        if len(form) < _FRAGMENT_LENGTH:
            text = re.sub(rf"(?:(?<![\w-])|(?<=%\w\w)){re.escape(form)}(?![\w-])", HIDDEN, text)
    return text


def _forms(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    forms = {secret, repr(data)[2:-1], quote(data, safe=""), b64encode(data).decode()}
    # Inside a longer text, the base64 of a secret depends on the offset at which it starts.
    for offset in (1, 2):
        if len(shifted := b64encode(data[offset:]).decode()) >= _FRAGMENT_LENGTH:
            forms.add(shifted)
    return forms
