"""Defines the kinds of field that the API's serializers share."""

from decimal import Decimal
from typing import Any

from rest_framework import serializers
from rest_framework.serializers import CharField, IntegerField, ListField

from dashboard.domain.quantity import as_number
from dashboard.queries.routes import Addressable, object_url


class Amount(serializers.FloatField):
    def __init__(self, allow_null: bool = True, **options: Any) -> None:
        super().__init__(allow_null=allow_null, **options)

    def to_representation(self, value: Decimal) -> float:  # type: ignore[override]
        return as_number(value)


class RoundedAmount(Amount):
    def to_representation(self, value: Decimal) -> float:  # type: ignore[override]
        return super().to_representation(Decimal(f"{value:.6f}"))


class OptionalText(CharField):
    """Serializes an empty string as null."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def to_representation(self, value: object) -> str | None:  # type: ignore[override]
        return str(value) or None


class ObjectUrl(serializers.URLField):
    def __init__(self, source: str = "*", **options: Any) -> None:
        super().__init__(source=source, **options)

    def to_representation(self, value: Addressable) -> str:  # type: ignore[override]
        return str(self.context["request"].build_absolute_uri(object_url(value, "api:")))


def optional_url(source: str, help_text: str) -> ObjectUrl:
    return ObjectUrl(source, read_only=True, allow_null=True, help_text=help_text)


def count(**options: Any) -> IntegerField:
    return IntegerField(allow_null=True, **options)


def time(**options: Any) -> serializers.DateTimeField:
    return serializers.DateTimeField(allow_null=True, **options)


def texts(help_text: str | None = None, **options: Any) -> ListField:
    return ListField(child=CharField(), help_text=help_text, **options)


def optional_input(help_text: str = "", max_length: int = 300) -> CharField:
    return CharField(default="", allow_blank=True, max_length=max_length, help_text=help_text)
