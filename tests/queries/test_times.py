from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from dashboard.queries.reports.base import PERIODS
from dashboard.queries.times import parse_time

pytestmark = pytest.mark.also_on_postgresql

NOW = datetime(2026, 11, 1, 12, tzinfo=UTC)
QUEUE = "/api/v1/cluster-queues/prod/kueue/research/"
RANGED = [
    *(f"/api/v1/reports/{name}/" for name in ("usage", "waits", "outcomes")),
    *(f"{QUEUE}{name}/" for name in ("history", "hours", "changes")),
    "/api/v1/changes/",
    "/cluster-queues/prod/kueue/research/charts/",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-01T09:30:00Z", "2026-03-01 09:30"),
        ("2026-03-01t09:30z", "2026-03-01 09:30"),
        ("2026-03-01T09:30:00+05:30", "2026-03-01 04:00"),
        ("2026-03-01T09:30:00 05:30", "2026-03-01 04:00"),
        ("2026-03-01 09:30:00.5 0200", "2026-03-01 07:30:00.5"),
        ("2026-03-01T09:30-08:00", "2026-03-01 17:30"),
        ("20260301T093000Z", "2026-03-01 09:30"),
        ("2026-03-01T09:30", "2026-03-01 08:30"),
        ("2026-03-01 09:30", "2026-03-01 08:30"),
        ("2026-07-01", "2026-06-30 22:00"),
        ("2026-10-25T02:30", "2026-10-25 00:30"),
        ("-2h", "2026-11-01 10:00"),
        ("-1d12h", "2026-10-31 00:00"),
        ("-90m", "2026-11-01 10:30"),
        ("now", "2026-11-01 12:00"),
    ],
)
def test_a_typed_time_is_read_in_the_users_zone(text, expected):
    found = parse_time(text, ZoneInfo("Europe/Berlin"), NOW)

    assert found == datetime.fromisoformat(expected).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["Tuesday", "2h", "-2", "-2y", "2026-02-30", "03/01/2026", "-999999999w", "1772355600"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ValueError):  # noqa: PT011
        parse_time(text, UTC, NOW)


@pytest.mark.parametrize(
    ("name", "first", "after"),
    [
        ("yesterday", "2026-01-06", "2026-01-07"),
        ("last-week", "2025-12-29", "2026-01-05"),
        ("last-month", "2025-12-01", "2026-01-01"),
    ],
)
def test_each_period_has_its_days_as_of_a_wednesday_in_january(name, first, after):
    assert tuple(map(str, PERIODS[name](datetime(2026, 1, 7, tzinfo=UTC).date()))) == (first, after)


def test_a_bad_range_gets_400_and_the_name_of_the_parameter(viewer, two_teams):
    cases = [
        ({"from": "2026-03-02", "to": "2026-03-01"}, "from"),
        ({"from": "2999-01-01"}, "from"),
        ({"from": "soon"}, "from"),
        ({"to": "\x00"}, "to"),
        ({"tz": "Mars/Olympus"}, "tz"),
        ({"tz": "../../etc/passwd"}, "tz"),
    ]
    for url in RANGED:
        for query, name in cases:
            answer = viewer.get(url, query)

            assert (answer.status_code, list(answer.json())) == (400, [name]), (url, query)


@pytest.mark.parametrize("at", ["2999-01-01", "soon"])
def test_a_bad_moment_gets_400_on_pages_and_lists(viewer, two_teams, at):
    listed, page = (viewer.get(url, {"at": at}) for url in ("/api/v1/workloads/", "/"))

    assert (listed.status_code, list(listed.json())) == (400, ["at"])
    assert (page.status_code, "<strong>at:</strong>" in page.text) == (400, True)
