import plotly.graph_objects as go
import pytest

from dashboard.queries import history
from tests.support import builders as b
from tests.support.dumps import load, minute

QUEUE = "/cluster-queues/prod/kueue/a/charts/"


def state(cpu, nominal=2):
    return [
        b.flavor(),
        b.cohort("c", b.quota(10)),
        b.cluster_queue("a", b.quota(nominal), cohort="c"),
        b.cluster_queue("b", b.quota(4), cohort="c"),
        b.local_queue("ours", "main", "a"),
        b.workload("w", requests={"cpu": str(cpu)}, admitted_in="a"),
        b.workload("other", "theirs", admitted_in="b"),
    ]


def charts(client, url=QUEUE, **query):
    answer = client.get(url, {"quota": "default:cpu", "range": "hour"} | query).json()
    for name in ("counts", "quota"):
        go.Figure(answer[name])  # Raises for anything that Plotly does not know.
    return answer


def line(figure, name):
    """As pairs of a minute and a value."""
    (trace,) = (each for each in figure["data"] if each.get("name") == name)
    start = minute(0).timestamp() * 1000
    return [((x - start) / 60_000, y) for x, y in zip(trace["x"], trace["y"], strict=True)]


def test_a_value_holds_until_the_next_and_an_outage_is_a_gap(viewer):
    for at, cpu in [(0, 1), (1, 5), (2, 5), (30, 3), (31, 3)]:
        load(*state(cpu), at=minute(at))

    figure = charts(viewer)["quota"]

    before, after = (
        [(0, 1), (1, 5), (2, 5), (2, 5), (2, None)],
        [(30, 3), (31, 3), (31, 3), (31, None)],
    )
    assert line(figure, "Allocated") == before + after
    assert {value for _, value in line(figure, "Borrowed")} == {0, 3, 1, None}
    assert len(figure["layout"]["shapes"]) == 1


@pytest.mark.parametrize(
    ("name", "minutes"), [("hour", 60), ("day", 1440), ("week", 10080), ("nonsense", 1440)]
)
def test_each_range_has_its_length(viewer, name, minutes):
    load(*state(1))

    start, end = charts(viewer, range=name)["counts"]["layout"]["xaxis"]["range"]

    assert (end - start) / 60_000 == minutes


def test_a_flavor_adds_up_the_queues_that_the_user_sees(viewer, member):
    load(*state(5))

    def last(client):
        figure = charts(client, "/flavors/prod/kueue/default/charts/")["quota"]
        return [line(figure, name)[0][1] for name in ("Allocated", "Borrowed", "Nominal")]

    assert (last(viewer), last(member)) == ([6, 3, 16], [5, 3, 2])


def test_a_flavor_is_not_thinned_by_queues_that_do_not_use_it(viewer, monkeypatch):
    monkeypatch.setattr(history, "_MOST_POINTS", 24)
    for at in range(30):
        rare = [b.quota(at // 10, flavor="rare")] if 10 <= at < 25 else []
        load(*state(at + 1), b.flavor("rare"), b.cluster_queue("r", *rare), at=minute(at))

    answer = charts(viewer, "/flavors/prod/kueue/rare/charts/", quota="rare:cpu")

    assert {(10, 1), (20, 2)} <= set(line(answer["quota"], "Nominal"))
    assert "Thinned" not in answer["note"]


def test_a_flavor_counts_a_queue_that_last_changed_before_the_range(viewer):
    for at in (0, 119, 120):
        load(*state(5), at=minute(at))

    answer = charts(viewer, "/flavors/prod/kueue/default/charts/", range="hour")

    assert {value for _, value in line(answer["quota"], "Nominal")} - {None} == {16}


def test_an_unlimited_quota_does_not_flatten_the_chart(viewer):
    load(*state(5, nominal="1000000000Gi"))

    traces = {each.get("name"): each["visible"] for each in charts(viewer)["quota"]["data"]}

    assert (traces["Allocated"], traces["Nominal"]) == (True, "legendonly")


def test_a_long_series_is_thinned_to_real_points_and_says_so(viewer, monkeypatch):
    monkeypatch.setattr(history, "_MOST_POINTS", 24)
    for at in range(50):
        load(*state(at + 1), at=minute(at))

    answer = charts(viewer)

    points = [(at, value) for at, value in line(answer["quota"], "Allocated") if value]
    assert 15 < len(points) < 30
    assert all(value == at + 1 for at, value in points)
    assert "Thinned" in answer["note"]


def test_a_thinned_series_does_not_carry_an_old_value_over_an_outage(viewer, monkeypatch):
    monkeypatch.setattr(history, "_MOST_POINTS", 24)
    for at in [*range(26), 40, 41, 42]:
        load(*state(at + 1), at=minute(at))

    points = line(charts(viewer)["quota"], "Allocated")

    assert {value for at, value in points if at >= 40} == {None, 43}
