import plotly.graph_objects as go
import pytest

from dashboard.queries.history import series
from tests.support import builders as b
from tests.support.dumps import load, minute, stamp
from tests.support.history import LONG_AFTER, job, tidied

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
    for name in answer.keys() - {"note", "moments_from"}:
        go.Figure(answer[name])  # Raises for anything that Plotly does not know.
    return answer


def line(figure, name):
    """Return the points of a trace, as pairs of a minute and a value."""
    (trace,) = (trace for trace in figure["data"] if trace.get("name") == name)
    start = minute(0).timestamp() * 1000
    return [((x - start) / 60_000, y) for x, y in zip(trace["x"], trace["y"], strict=True)]


def test_a_value_holds_until_the_next_and_an_outage_is_a_gap(viewer):
    for at, cpu in [(0, 1), (1, 5), (2, 5), (30, 3), (31, 3)]:
        load(*state(cpu), at=minute(at))

    figure = charts(viewer)["quota"]

    before, after = [(0, 1), (1, 5), (2, 5), (2, None)], [(30, 3), (31, 3), (31, None)]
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


@pytest.mark.also_on_postgresql
def test_a_flavor_adds_up_the_queues_that_the_user_sees(viewer, member):
    load(*state(5))

    def last(client):
        figure = charts(client, "/flavors/prod/kueue/default/charts/")["quota"]
        return [line(figure, name)[0][1] for name in ("Allocated", "Borrowed", "Nominal")]

    assert (last(viewer), last(member)) == ([6, 3, 16], [5, 3, 2])


def test_a_flavor_is_not_thinned_by_queues_that_do_not_use_it(viewer, monkeypatch):
    monkeypatch.setattr(series, "MAX_POINTS", 24)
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

    traces = {trace.get("name"): trace.get("visible") for trace in charts(viewer)["quota"]["data"]}

    assert (traces["Allocated"], traces["Nominal"]) == (True, "legendonly")


def values(figure, name):
    return [value for _, value in line(figure, name) if value is not None]


@pytest.mark.also_on_postgresql
def test_own_use_and_borrowed_stand_against_nominal_the_limit_and_demand(viewer):
    limited = b.cluster_queue("a", b.quota(2, borrow=4), cohort="c")
    load(*state(5)[:2], limited, *state(5)[3:], b.workload("waits", requests={"cpu": "3"}))

    figure = charts(viewer)["quota"]

    drawn = {trace["name"]: (trace["y"][0], "stackgroup" in trace) for trace in figure["data"]}
    assert drawn == {
        "Own use": (2, True),
        "Borrowed": (3, True),
        "Allocated": (5, False),
        "Nominal": (2, False),
        "Limit": (6, False),
        "Demand": (3, False),
    }


def test_waiting_work_is_stacked_by_cause(viewer):
    sizes = {"big": "99", "first": "11", "second": "12"}
    load(*state(5), *(b.workload(name, requests={"cpu": cpu}) for name, cpu in sizes.items()))

    figure = charts(viewer)["causes"]

    *parts, whole = (trace["y"][0] for trace in figure["data"])
    assert (parts, whole) == ([2, 1], 3)


@pytest.mark.also_on_postgresql
def test_a_member_counts_for_a_cohort_only_while_it_is_in_it(viewer, member):
    load(*state(5), at=minute(0))
    moved = b.cluster_queue("b", b.quota(4), cohort="elsewhere")
    load(*state(5)[:3], moved, *state(5)[4:], at=minute(1))
    url = "/cohorts/prod/kueue/c/charts/"

    figure, own = (charts(client, url, chart="members")["members"] for client in (viewer, member))

    assert [values(figure, name) for name in ("a", "b")] == [[5, 5], [1, 0]]
    assert [trace["name"] for trace in own["data"] if "stackgroup" in trace] == ["a", "Others"]
    assert values(own, "Others") == [1, 0]


def test_quota_changes_and_preemptions_are_marked(viewer):
    load(*state(1), job("victim", admitted=0), at=minute(0))
    load(*state(1, nominal=3), job("victim", evicted=(0.5, "Preempted")), at=minute(1))

    marks = {trace["name"]: trace for trace in charts(viewer)["quota"]["data"] if "text" in trace}

    assert {name: trace["text"] for name, trace in marks.items()} == {
        "Preemption": ["1 preemption"],
        "Quota change": ["default · cpu · nominal: 2 → 3"],
    }
    assert [line({"data": [trace]}, name)[0][0] for name, trace in marks.items()] == [0.5, 1]


def test_a_cohort_has_the_marks_of_a_queue_only_while_that_is_below_it(viewer):
    for at, (cohort, nominal) in enumerate([("inner", 1), ("inner", 2), ("far", 2), ("far", 3)]):
        tree = b.cohort("top"), b.cohort("inner", parent="top"), b.cohort("far")
        load(
            b.flavor(), *tree, b.cluster_queue("q", b.quota(nominal), cohort=cohort), at=minute(at)
        )

    def marks(cohort):
        answer = viewer.get(f"/cohorts/prod/kueue/{cohort}/charts/").json()
        return [text for trace in answer["counts"]["data"] for text in trace.get("text", ())]

    assert marks("top") == ["q: default · cpu · nominal: 1 → 2"]
    assert marks("far") == ["q: default · cpu · nominal: 2 → 3"]


def test_a_thinned_series_keeps_its_peak_and_says_so(viewer, monkeypatch):
    monkeypatch.setattr(series, "MAX_POINTS", 5)
    for at in range(20):
        load(*state(9 if at == 13 else 1 + at % 2), at=minute(at))

    answer = charts(viewer)

    assert len(values(answer["quota"], "Own use")) <= 6
    assert max(values(answer["quota"], "Peak")) == 9
    assert "Thinned" in answer["note"]


def test_a_thinned_series_does_not_carry_an_old_value_over_an_outage(viewer, monkeypatch):
    monkeypatch.setattr(series, "MAX_POINTS", 12)
    for at in [*range(15), 40, 41]:
        load(*state(50 - at), at=minute(at))

    points = line(charts(viewer)["quota"], "Peak")

    assert [at for at, _ in points if 14 < at < 40] == []
    assert max(value or 0 for at, value in points if at >= 40) == 10


def test_a_range_past_the_details_is_drawn_from_hours(viewer):
    for at, cpu in [(0, 1), (1, 7), (2, 7)]:
        load(*state(cpu, nominal=8), at=minute(at))
    load(*state(1), at=minute(0) + LONG_AFTER)
    tidied()

    answer = charts(viewer, **{"from": stamp(-60), "to": stamp(60)})

    figure = answer["quota"]
    assert answer["moments_from"] == minute(24 * 60).timestamp() * 1000
    assert values(figure, "Own use") == [pytest.approx(4, abs=0.05)]
    assert set(values(figure, "Peak")) == {7}
