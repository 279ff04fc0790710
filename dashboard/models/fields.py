"""Columns. A record of the domain is held as JSON text, so that amounts stay exact."""

from typing import Any, TypeVar, cast

import msgspec
from django.db import models

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


def as_stored(value: object) -> str:
    return _encode(value).decode()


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


def as_text(column: str) -> models.Expression:
    """A record as it is stored."""
    return models.ExpressionWrapper(models.F(column), models.TextField())


class Epoch(models.Func):
    """A time in whole seconds, which is far quicker to read than a datetime."""

    template = "FLOOR(EXTRACT(EPOCH FROM %(expressions)s))::bigint"
    output_field = models.BigIntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        # The fraction is cut off first, since SQLite would round .9995 up.
        template = "CAST(strftime('%%%%s', SUBSTR(%(expressions)s, 1, 19)) AS INTEGER)"
        return self.as_sql(compiler, connection, template=template, **extra)


class Bytewise(models.Func):
    """A text whose case PostgreSQL changes in ASCII alone, as SQLite does, in half the time."""

    template = "%(expressions)s"

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template='(%(expressions)s COLLATE "C")', **extra)
