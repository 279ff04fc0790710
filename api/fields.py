from decimal import Decimal
from typing import Any

from rest_framework import serializers

from dashboard.domain.quantity import as_number
from dashboard.queries.addresses import Addressable, address


class Amount(serializers.FloatField):
    def __init__(self, allow_null: bool = True, **options: Any) -> None:
        super().__init__(allow_null=allow_null, **options)

    def to_representation(self, value: Decimal) -> float:  # type: ignore[override]
        return as_number(value)


class OptionalText(serializers.CharField):
    """Null in place of empty."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def to_representation(self, value: object) -> str | None:  # type: ignore[override]
        return str(value) or None


class OwnUrl(serializers.URLField):
    def __init__(self, source: str = "*", **options: Any) -> None:
        super().__init__(source=source, **options)

    def to_representation(self, value: Addressable) -> str:  # type: ignore[override]
        return str(self.context["request"].build_absolute_uri(address(value, "api:")))


def count(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(allow_null=True, **options)


def time(**options: Any) -> serializers.DateTimeField:
    return serializers.DateTimeField(allow_null=True, **options)
