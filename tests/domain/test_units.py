from datetime import timedelta

import pytest

from dashboard.domain.quantity import format_duration


@pytest.mark.parametrize(
    ("span", "words"),
    [
        ({"seconds": 59}, "59 s"),
        ({"minutes": 59, "seconds": 59}, "59 min"),
        ({"hours": 9, "minutes": 59}, "9 h 59 min"),
        ({"hours": 47, "minutes": 59}, "47 h"),
        ({"hours": 48}, "2 days"),
        ({"hours": 70}, "2 days 22 h"),
        ({"days": 10, "hours": 23}, "10 days"),
    ],
)
def test_a_length_of_time_has_a_second_unit_while_that_matters(span, words):
    assert format_duration(timedelta(**span)) == words
