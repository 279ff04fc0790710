from decimal import Decimal
from typing import Any

from dashboard.demo.refusals import Refusal, invalid
from dashboard.domain.quantity import parse_quantity


def amount_at(field: str, quantity: Any) -> Decimal:
    """Parse a field's value. The schemas take a whole number or the text of a quantity."""
    if not isinstance(quantity, int | str):
        raise Refusal(422, invalid(field, quantity, "must be an integer or a string"))
    try:
        return parse_quantity(quantity)
    except ValueError as error:
        raise Refusal(422, invalid(field, quantity, "must be a quantity")) from error
