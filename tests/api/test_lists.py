import pytest
from django.core.management import call_command
from django.test import Client

from dashboard.accounts import tokens
from dashboard.accounts.users import get_or_create_user, set_role
from tests.support import builders as b
from tests.support.dumps import load, minute, rows

pytestmark = pytest.mark.also_on_postgresql

LISTS = ("clusters", "cohorts", "cluster-queues", "local-queues", "workloads", "flavors")
QUEUE = {"url", "cluster", "scheduler", "name", "pending", "reserved", "admitted", "quotas"}


def names(client, path, **query):
    return [row["name"] for row in rows(client, path, **query)]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("clusters", {"url", "cluster", "name", "schedulers", "polled_at", "error"}),
        ("cohorts", {*QUEUE, "parent"}),
        ("cluster-queues", {*QUEUE, "cohort", "state", "stop_policy", "reported"}),
        ("local-queues", {*QUEUE, "namespace", "cluster_queue", "state", "stop_policy"}),
        ("workloads", {"url", "cluster", "scheduler", "namespace", "name", "uid", "job"}),
        ("workloads", {"local_queue", "cluster_queue", "state", "priority", "requests"}),
        ("flavors", {"url", "cluster", "scheduler", "name", "used_by"}),
    ],
)
def test_a_row_has_its_promised_fields_and_its_url_gives_it_again(viewer, two_teams, path, fields):
    answer = viewer.get(f"/api/v1/{path}/").json()

    assert set(answer) == {"next", "results"}
    assert answer["results"]
    for row in answer["results"]:
        assert fields <= set(row)
        assert viewer.get(row["url"]).json().items() >= row.items()


def test_a_quota_row_has_numbers_in_base_units(viewer, two_teams):
    (research,) = rows(viewer, "cluster-queues", name="research")

    assert research["quotas"] == [
        {
            "flavor": "default",
            "resource": "cpu",
            "nominal": 2,
            "allocated": 3,
            "borrowed": 1,
            "lent": 0,
            "available": 2,
            "maximum": 6,
            "demand": 9,
            "borrowing_limit": None,
            "lending_limit": None,
            "capability_limit": None,
            "guarantee": None,
            "busy": None,
            "measured": None,
        }
    ]


def test_a_workload_has_its_job_and_references_by_name(viewer, two_teams):
    (row,) = rows(viewer, "workloads", job_name="running")

    assert row["job"] == {"kind": "Job", "name": "running"}
    assert (row["local_queue"], row["cluster_queue"], row["requests"]) == (
        "main",
        "research",
        {"cpu": 3},
    )
    assert (row["created_at"], row["admitted_at"], row["finished_at"]) == (
        b.CREATED,
        "2026-03-01T08:05:00Z",
        None,
    )
    assert rows(viewer, "workloads", job_name="secret-lost")[0]["cluster_queue"] is None


def test_a_flavor_names_the_cluster_queues_that_use_it(viewer, two_teams):
    assert [row["used_by"] for row in rows(viewer, "flavors")] == [
        ["research", "secret-queue"],
        ["secret-queue"],
    ]


@pytest.mark.parametrize(
    ("path", "query", "found"),
    [
        ("workloads", {"state": "pending", "namespace": "ours"}, ["job-waiting"]),
        (
            "workloads",
            {"state": ["admitted", "finished"], "cluster_queue": "research"},
            ["job-running"],
        ),
        ("workloads", {"priority": 7}, ["job-waiting"]),
        ("workloads", {"priority": 10**30}, []),
        ("workloads", {"search": "OURS/wait"}, ["job-waiting"]),
        ("workloads", {"search": "%"}, []),
        ("workloads", {"no_queue": "true"}, ["job-secret-lost"]),
        (
            "workloads",
            {"namespace": "ours", "ordering": "-priority"},
            ["job-waiting", "job-running"],
        ),
        ("cluster-queues", {"cohort": "root"}, ["research"]),
        ("cluster-queues", {"ordering": "pending"}, ["secret-queue", "research"]),
        ("local-queues", {"cluster_queue": "research", "admitted": 0}, ["secret-guest"]),
        ("cohorts", {"parent": "root"}, ["secret-cohort"]),
        ("cohorts", {"cluster": "other"}, []),
        ("cohorts", {"implicit": "true"}, []),
    ],
)
def test_lists_filter_search_and_sort(viewer, two_teams, path, query, found):
    assert names(viewer, path, **query) == found


@pytest.mark.parametrize(
    "query",
    [
        "state=sleeping",
        "priority=high",
        "ordering=colour",
        "page_size=0",
        "cursor=x",
        "namespace=a&namespace=b",
        "search=%00",
        "stat=pending",
    ],
)
def test_a_bad_parameter_is_named(viewer, query):
    answer = viewer.get(f"/api/v1/workloads/?{query}")

    assert (answer.status_code, list(answer.json())) == (400, [query.partition("=")[0]])


def test_following_next_gives_each_of_many_ties_once_and_in_the_same_order(viewer):
    load(*(b.workload(f"w{n}") for n in range(1005)))

    def walk(url):
        while url:
            answer = viewer.get(url).json()
            yield [row["name"] for row in answer["results"]]
            url = answer["next"]

    pages = list(walk("/api/v1/workloads/?ordering=-priority&page_size=5000"))

    assert list(map(len, pages)) == [1000, 5]
    assert [*pages[0], *pages[1]] == [f"job-w{n}" for n in range(1005)]
    assert names(viewer, "workloads", search="w1004") == ["job-w1004"]


def test_a_row_that_leaves_the_list_between_two_pages_hides_no_other(viewer):
    waiting = [b.workload(f"w{n}") for n in range(4)]
    load(*waiting)
    first = viewer.get("/api/v1/workloads/?state=pending&page_size=2").json()

    load(b.workload("w0", admitted_in="cq"), *waiting[1:], at=minute(1))

    assert [row["name"] for row in viewer.get(first["next"]).json()["results"]] == [
        "job-w2",
        "job-w3",
    ]
    assert viewer.get(first["next"] + "&ordering=name").status_code == 400


@pytest.mark.parametrize(
    ("path", "ordering"),
    [
        *((path, "") for path in LISTS),
        ("workloads", "admitted_at"),
        ("workloads", "-admitted_at,-priority,cluster"),
        ("workloads", "name,-name"),
        ("cluster-queues", "-pending,cohort"),
    ],
)
def test_pages_of_one_row_add_up_to_the_whole_list(viewer, two_teams, path, ordering):
    load(*b.two_teams(), cluster="second")

    assert rows(viewer, path, ordering=ordering, page_size=1) == rows(
        viewer, path, ordering=ordering
    )


@pytest.mark.parametrize("name", ["arn:aws:eks:eu-west-1:1234:cluster/prod", "..", "a%2Fb~2F?#ü"])
def test_any_cluster_name_works_in_urls(viewer, name):
    load(*b.two_teams(), cluster=name)

    for path in LISTS:
        url = rows(viewer, path, cluster=name)[0]["url"]
        assert viewer.get(url).json()["cluster"] == name
        assert "/../" not in url


def test_a_token_signs_in_until_it_is_revoked(two_teams):
    user, _ = get_or_create_user("script")
    set_role(user, "viewer")
    client = Client(
        headers={"Authorization": f"Bearer {tokens.create_token('x', user, 'ci', None)}"}
    )
    assert names(client, "clusters") == ["prod"]

    call_command("token", "script", "--revoke")

    assert client.get("/api/v1/clusters/").status_code == 401


@pytest.mark.parametrize(
    "header", ["Bearer nope", "Bearer", "Bearer a b", "Bearer \xff\x00", "Basic YTpi"]
)
def test_a_bad_token_gives_401(stranger, header):
    assert stranger.get("/api/v1/clusters/", headers={"Authorization": header}).status_code == 401


def test_the_schema_is_valid_and_has_a_page(viewer, tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema")

    paths = viewer.get("/api/v1/schema/?format=json").json()["paths"]
    assert "post" in paths["/api/v1/cluster-queues/{cluster}/{scheduler}/{name}/actions/"]
    assert "from" in str(paths["/api/v1/cohorts/{cluster}/{scheduler}/{name}/history/"])
    assert "swagger-ui" in viewer.get("/api/v1/docs/").text


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"state": "running"}, "running is not one of pending, reserved, admitted"),
        ({"ordering": "age"}, "age is not one of name, namespace"),
        ({"page": "2"}, "No such parameter."),
    ],
)
def test_a_bad_parameter_gets_a_list_of_what_is_wrong(viewer, query, words):
    (name,) = query
    (problem,) = viewer.get("/api/v1/workloads/", query).json()[name]

    assert problem.startswith(words)
