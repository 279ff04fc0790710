"""The list of runs: its filters, its orders, its CSV, its page, and who sees what."""

import csv
import io

import pytest

from dashboard.accounts.users import add_grant, get_or_create_user
from dashboard.models import Grant, Run, Workload
from dashboard.queries.runs import filters
from tests.support import builders as b
from tests.support.dumps import load, minute, rows, stamp, workload
from tests.support.history import job, queues, report, theirs
from tests.support.multikueue import load_both
from tests.support.pages import text
from tests.support.people import signed_in

pytestmark = pytest.mark.django_db
on_both_databases = pytest.mark.also_on_postgresql


def gpu_job(name, gpus, **options):
    return job(name, requests={b.GPU: str(gpus)}, on="a100", **options)


def by(submitter, made):
    made["metadata"].setdefault("labels", {})["submitter"] = submitter
    return made


@pytest.fixture
def day(db, settings):
    """Store two hours. `victim` is preempted at minute 119, and `dropped` is deleted at 120."""
    settings.SUBMITTER_KEYS = ("submitter",)
    lasting = [
        by("ada", gpu_job("long", 2, admitted=10, ended=(70, "Succeeded"), priority=5)),
        by("the-admin", gpu_job("wide", 8, submitted=20, admitted=60, ended=(90, "Failed"))),
        job("open", 3, submitted=29, admitted=30, priority=-3),
        job("waiting", submitted=50),
        theirs("secret-job", 1, submitted=98, admitted=100),
    ]
    dropped = job("dropped", submitted=15)
    load(*queues(), *lasting, dropped, job("victim", submitted=75, admitted=80), at=minute(118))
    victim = job("victim", submitted=75, evicted=(119, "Preempted"))
    load(*queues(), *lasting, dropped, victim, at=minute(119))
    load(*queues(), *lasting, victim, at=minute(120))


def names(client, **query):
    return [row["job"]["name"] for row in rows(client, "runs", **query)]


def between(start, end):
    return {"from": stamp(start), "to": stamp(end)}


def csv_rows(client, **query):
    answer = client.get("/api/v1/runs/", query | {"format": "csv"})
    assert answer["Content-Type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(answer.getvalue().decode())))


def test_a_run_has_its_workloads_names_and_its_url_gives_it_again(admin, day):
    (run,) = rows(admin, "runs", job_name="open")
    its_workload = admin.get(run["workload_url"]).json()

    shared = (run.keys() & its_workload.keys()) - {"url"}
    assert shared >= {"cluster", "scheduler", "uid", "namespace", "name", "job", "holds"}
    assert {name: run[name] for name in shared} == {name: its_workload[name] for name in shared}
    assert run["pod_sets"] == [{"name": "main", "count": 1, "requests": {"cpu": 3}}]
    # It counts until the last poll: 3 cores for 90 minutes.
    assert run["resource_hours"] == [{"flavor": "default", "resource": "cpu", "hours": 4.5}]
    assert admin.get(run["url"]).json() == run


def test_a_run_outlives_its_workloads_row(admin, day):
    Workload.objects.filter(job_name="long").delete()

    (run,) = rows(admin, "runs", job_name="long")

    assert (run["workload_url"], run["gpu_hours"], run["submitter"]) == (None, 2, "ada")
    assert "long Job by ada" in text(admin.get("/runs/"))


@on_both_databases
def test_each_filter_selects_its_runs(admin, day):
    everything = ["long", "open", "wide", "victim", "secret-job"]
    cases = [
        ({}, everything),
        ({"cluster": "prod", "scheduler": "kueue", "cohort": "c", "label": "team"}, everything),
        ({"cluster": "elsewhere"}, []),
        ({"scheduler": "volcano"}, []),
        ({"without": "cohort"}, []),
        ({"label": "!team"}, []),
        ({"label": "team=secret-team"}, ["secret-job"]),
        ({"namespace": "secret-space", "local_queue": "main"}, ["secret-job"]),
        ({"cluster_queue": "a"}, everything[:4]),
        ({"submitter": "ada"}, ["long"]),
        ({"mine": "true"}, ["wide"]),
        ({"without": "submitter"}, ["open", "victim", "secret-job"]),
        ({"flavor": "a100", "resource": b.GPU}, ["long", "wide"]),
        ({"flavor": "a100", "resource": "cpu"}, []),
        ({"priority": "-3"}, ["open"]),
        ({"size": "5 to 8 GPUs"}, ["wide"]),
        ({"outcome": ["failed", "preempted"]}, ["wide", "victim"]),
        ({"outcome": "evicted"}, []),
        ({"outcome": "running"}, ["open", "secret-job"]),
        ({"reason": "Preempted"}, ["victim"]),
        ({"workload": workload("victim").uid, "show": "all"}, ["victim", "victim"]),
        ({"search": "ADA lon"}, ["long"]),
        ({"show": "all", "wait": "withdrawn"}, ["dropped"]),
        (between(70, 80), ["open", "wide"]),  # One ends as it begins, and one begins as it ends.
        ({"to": stamp(30)}, ["long"]),
        ({"from": stamp(119)}, ["open", "secret-job"]),
        (between(70, 119) | {"show": "outcomes"}, ["long", "wide"]),
    ]

    assert [(query, names(admin, **query)) for query, _ in cases] == cases


@on_both_databases
@pytest.mark.parametrize(
    ("ordering", "expected"),
    [
        ("-reserved_at", ["secret-job", "victim", "wide", "open", "long"]),
        ("-wait_seconds", ["wide", "long", "victim", "secret-job", "open"]),
        ("-gpu_hours", ["wide", "long"]),
        ("-ended_at,job_name", ["victim", "wide", "long", "open", "secret-job"]),
    ],
)
def test_pages_of_one_row_and_the_csv_keep_the_order(admin, day, monkeypatch, ordering, expected):
    monkeypatch.setattr(filters, "_MAX_SORTED_AT_ONCE", 2)

    found = names(admin, ordering=ordering, page_size=1)

    assert (found[: len(expected)], len(found)) == (expected, 5)
    assert [row["job_name"] for row in csv_rows(admin, ordering=ordering)] == found


def test_hours_count_only_within_the_period(admin, day):
    found = rows(admin, "runs", resource=b.GPU, ordering="-gpu_hours", **between(10, 63))

    # These are 2 GPUs for 53 minutes, and 8 for 3.
    expected = [(53 * 60, pytest.approx(106 / 60)), (180, 0.4)]
    assert [(row["held_seconds"], row["gpu_hours"]) for row in found] == expected


@on_both_databases
@pytest.mark.parametrize(
    ("period", "expected"),
    [
        (
            (20, 55),
            [
                ("dropped", "still-waiting", 40),
                ("wide", "still-waiting", 35),
                ("waiting", "still-waiting", 5),
                ("open", "started", 1),
            ],
        ),
        (
            (90, 125),
            [
                ("dropped", "withdrawn", 105),
                ("waiting", "still-waiting", 70),
                ("secret-job", "started", 2),
                ("victim", "still-waiting", 1),
            ],
        ),
    ],
)
def test_the_waits_of_a_period_are_those_of_its_report(admin, day, period, expected):
    found = rows(admin, "runs", show="waits", ordering="-wait_seconds", **between(*period))

    assert [
        (row["job"]["name"], row["wait"], row["wait_seconds"] / 60) for row in found
    ] == expected
    (total,) = report(admin, "waits", *map(minute, period))["totals"]
    assert total["started"] + total["withdrawn"] + total["still_waiting"] == len(found)
    assert total["longest_seconds"] == found[0]["wait_seconds"]


@on_both_databases
@pytest.mark.parametrize("most_alternatives", [200, 1])
def test_a_run_is_in_the_cohort_that_its_queue_had_then(admin, monkeypatch, most_alternatives):
    monkeypatch.setattr(filters, "_MAX_ALTERNATIVES", most_alternatives)
    jobs = [job("early", admitted=0, ended=(5, "Succeeded")), job("both", admitted=1)]
    load(*queues(cohort="old"), *jobs, at=minute(9))
    load(*queues(cohort="new"), *jobs, at=minute(10))
    load(*queues(cohort="new"), *jobs, job("late", admitted=11), at=minute(12))

    assert names(admin, cohort="old") == ["early", "both"]
    assert names(admin, cohort="new") == ["both", "late"]
    assert names(admin, cohort="old", **between(10, 12)) == []
    assert names(admin, cohort="new", show="waits") == ["late"]


def test_the_csv_has_numbers_as_numbers_and_users_text_as_text(admin, settings):
    settings.SUBMITTER_KEYS = ("submitter",)
    made = job("=1+1", requests={b.GPU: "2", "cpu": "500m"}, admitted=30, priority=-3)
    made["metadata"]["annotations"] = {"submitter": '@x,"y"'}
    load(*queues(), made, at=minute(60))

    (row,) = csv_rows(admin, tz="Europe/Berlin")

    assert (row["job_name"], row["submitter"]) == ("'=1+1", '\'@x,"y"')
    assert (row["reserved_at"], row["ended_at"]) == ("2026-03-01T10:30:00+01:00", "")
    numbers = "priority", "gpus", "gpu_hours", "cpu_hours", "wait_seconds", "held_seconds"
    assert [row[name] for name in numbers] == ["-3", "2", "1", "0.25", "1800", "1800"]


@pytest.mark.parametrize(
    "query",
    [
        *("at=now", "colour=red", "show=some", "size=3", "label==x", "priority=high", "tz=Mars"),
        *("period=today&from=-1h", "ordering=gpu_hours,name", "namespace=a&namespace=b"),
        *("cursor=x&ordering=gpu_hours", "page_size=1&format=csv", "outcome=%00"),
    ],
)
def test_a_bad_parameter_is_named(admin, query):
    answer = admin.get(f"/api/v1/runs/?{query}")

    assert (answer.status_code, list(answer.json())) == (400, [query.partition("=")[0]])


def test_a_member_gets_only_their_namespaces_runs(admin, member, outsider, day):
    (hidden,) = rows(admin, "runs", namespace="secret-space")

    assert names(member) == ["long", "open", "wide", "victim"]
    assert [row["job_name"] for row in csv_rows(member)] == names(member)
    assert "secret" not in text(member.get("/runs/?show=all&ordering=-gpu_hours"))
    assert names(outsider) == []
    assert member.get(hidden["url"]).status_code == 404


@on_both_databases
def test_a_member_does_not_get_the_runs_of_an_earlier_namespace_of_that_name(admin):
    def namespace(team, created):
        made = b.namespace("ours", team=team)
        made["metadata"] |= {"uid": team, "creationTimestamp": stamp(created)}
        return made

    rest = [item for item in queues() if item["metadata"]["name"] != "ours"]
    old, new = job("old", submitted=1, admitted=1), job("new", submitted=10, admitted=10)
    load(*rest, namespace("before", 0), old, at=minute(9))
    load(*rest, namespace("after", 10), old, new, at=minute(10))
    load(*rest, namespace("after", 10), new, at=minute(11))
    user, _ = get_or_create_user("newcomer")
    add_grant("the-admin", user, Grant(role="member", labels={"team": "after"}))

    assert names(signed_in("newcomer")) == ["new"]
    assert names(admin) == ["old", "new"]


def test_rows_without_names_are_not_listed_but_the_page_tells_of_them(admin, day):
    Run.objects.filter(job_name="wide").update(uid="", name="", job_name="")
    note = "without their jobs' names"

    assert len(names(admin, **between(0, 120))) == 4
    assert note in text(admin.get("/runs/", between(0, 120)))
    assert note not in text(admin.get("/runs/", between(95, 120)))


def test_the_page_lists_the_newest_first_and_pages_on(admin, day, monkeypatch):
    monkeypatch.setattr("dashboard.views.runs.PAGE_SIZE", 3)

    first, second = (admin.get("/runs/", {"page": number}) for number in (1, 2))

    assert [run.job_name for run in first.context["runs"]] == ["secret-job", "victim", "wide"]
    assert [run.job_name for run in second.context["runs"]] == ["open", "long"]
    assert 'rel="next"' in first.text
    assert "4–5 of 5" in text(second)
    assert admin.get(first.context["csv_link"]).status_code == 200
    assert admin.get("/runs/?from=never").status_code == 400


def test_the_page_names_its_filters_in_words(admin, day):
    page = admin.get("/runs/", {"copies": "false", "without": "submitter", "local_queue": "main"})

    assert {chip.label for chip in page.context["filter_chips"]} == {
        "each MultiKueue job once",
        "no submitter",
        "local queue: main",
    }


def test_a_workloads_page_has_its_runs_once_it_has_had_two(admin, day):
    url = f"/workloads/prod/{workload('victim').uid}/"
    assert "All its runs" not in admin.get(url).text

    load(*queues(), job("victim", submitted=75, admitted=121), at=minute(122))

    shown = admin.get(url)
    assert [run.held_seconds for run in shown.context["runs"]] == [60, 39 * 60]
    assert "All its runs" in shown.text


def test_a_dispatched_job_is_listed_once_unless_a_cluster_is_named(admin):
    load_both()

    def clusters(**query):
        return {row["cluster"] for row in rows(admin, "runs", **query)}

    assert clusters() == clusters(show="waits") == {"hub"}
    assert clusters(cluster="east") == {"east"}
    assert clusters(cluster="east", copies="false") == set()
    assert clusters(copies="true") == {"hub", "east"}
