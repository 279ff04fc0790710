"""A column that holds one of the domain's records as JSON text, so that amounts stay exact."""

from typing import Any, TypeVar, cast

import msgspec
from django.db import models

T = TypeVar("T")


def as_stored(value: object) -> str:
    return msgspec.json.encode(value).decode()


class RecordField(models.TextField):
    def __init__(self, shape: Any, **options: Any) -> None:
        self._decoder = msgspec.json.Decoder(shape)
        super().__init__(**options)

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else self._decoder.decode(value)

    def to_python(self, value: Any) -> Any:
        return value

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else as_stored(value)

    def clone(self) -> Any:
        # Migrations see plain text, so they do not depend on today's records.
        return models.TextField(null=self.null)


def record_field(shape: type[T], **options: Any) -> T:
    return cast(T, RecordField(shape, **options))
