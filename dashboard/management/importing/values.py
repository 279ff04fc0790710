"""Turns values as Django stores them in SQLite into values that PostgreSQL takes.

Most need no change: PostgreSQL reads SQLite's text of a time, and its 0 and 1 for a boolean.
Records stay the text that they are, so they do not depend on how this release would write them.
"""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from django.db import connection, models

from dashboard.domain.records import storable
from dashboard.models.fields import RecordField

Converter = Callable[[Any], Any]

_JSON_ESCAPE = re.compile(r"\\(?:u0000|.)")
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def converter_for(field: "models.Field[Any, Any]") -> Converter | None:
    """Return what to apply to each value but NULL. It raises ValueError for one that is unfit."""
    if isinstance(field, RecordField):
        return _record
    if connection.vendor == "sqlite":
        return None
    match field:
        case models.JSONField():
            return _json_without_nul
        case models.CharField() | models.TextField():
            return partial(_text, field.max_length if isinstance(field, models.CharField) else None)
        case models.DurationField():
            return lambda microseconds: timedelta(microseconds=microseconds)
        case models.IntegerField():
            return partial(_integer, *connection.ops.integer_field_range(field.get_internal_type()))
    return None


def _record(text: str) -> str:
    try:
        _check_json(text)
    except (msgspec.DecodeError, TypeError) as error:
        raise ValueError("is damaged: it is not JSON") from error
    return text


def _json_without_nul(value: object) -> str:
    return _JSON_ESCAPE.sub(lambda found: "" if found[0] == r"\u0000" else found[0], str(value))


def _text(max_length: int | None, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("is damaged: it is not text")
    text = storable(value)
    if max_length and len(text) > max_length:
        raise ValueError(f"has {len(text)} characters, and PostgreSQL takes {max_length}")
    return text


def _integer(least: int, most: int, value: object) -> int:
    if not (isinstance(value, int) and least <= value <= most):
        raise ValueError(f"is not a whole number from {least} to {most}, as PostgreSQL requires")
    return value
