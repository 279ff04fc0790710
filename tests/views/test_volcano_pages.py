import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.crawl import crawl, links_in
from tests.support.dumps import load, rows, workload
from tests.support.pages import follow, text, tree, tree_rows
from tests.support.people import signed_in

MODELS = "/cluster-queues/prod/volcano/models/"
LISTS = ("clusters", "cohorts", "cluster-queues", "local-queues", "workloads")


@pytest.fixture
def two_teams(db):
    return load(*v.two_teams())


def page_of(client, job):
    return client.get(f"/workloads/prod/{workload(job).uid}/")


@pytest.mark.parametrize(
    "step",
    [
        "waiting/03-missing-closed-and-no-pods",
        "waiting/04-non-leaf-stops-everything",
        "close-open/06-parent-closed",
        "old-v1.5.1/04-closing-still-schedules",
    ],
)
def test_every_link_leads_somewhere_in_volcanos_words(admin, step):
    v.load_step(step)

    answers = crawl(admin, most_alike=2)

    assert {
        url: response.status_code for url, response in answers.items() if response.status_code > 302
    } == {}
    foreign = ("cohort", "cluster queue", "local queue", "nominal", "admitted", "kueue", "flavor")
    assert not [
        (url, word)
        for url, response in answers.items()
        for word in foreign
        if response["Content-Type"].startswith("text/html") and not url.startswith("/api/")
        if word in text(response).lower()
    ]


def test_the_cascade_goes_by_namespace_and_shows_gang_progress(admin, two_teams):
    unfolded = follow(admin, follow(admin, admin.get("/"), "models"), "ours")

    assert tree(unfolded) == [
        "root",
        ".science",
        "..models",
        "...ours",
        "....tune",
        "....train",
        "...secret-space",
        "..secret-sibling",
        ".secret-queue",
    ]
    assert "5 of 8 pods" in text(unfolded)
    assert "train vcjob Running 5 of 8 pods" in text(page_of(admin, "train"))


def test_the_chart_of_counts_is_of_jobs(viewer, two_teams):
    assert "<figcaption>Jobs</figcaption>" in viewer.get(MODELS).text


def test_a_page_says_why_a_figure_is_unknown(viewer):
    load(*v.two_teams()[1:])

    assert "Volcano's plugin is unknown" in text(viewer.get(MODELS))


def test_a_closing_queue_names_the_pod_groups_that_keep_it_so(viewer, member):
    load(
        v.queue("models", None, "Closing"),
        v.pod_group("done", "models", "Completed"),
        v.pod_group("secret-waiting", "models", "Pending", "secret-space"),
        v.vcjob("without-group", "models", "Completed"),
    )

    all_of_them, own = (client.get(MODELS).context["occupants"] for client in (viewer, member))

    assert {workload.name for workload in all_of_them.shown} == {"done", "secret-waiting"}
    assert [workload.name for workload in own.shown] == ["done"]
    assert "secret" not in member.get(MODELS).text


@pytest.mark.also_on_postgresql
def test_only_a_running_vcjob_leaves_a_closing_queue_by_itself(viewer):
    load(
        v.queue("models", None, "Closing"),
        v.pod_group("by-hand", "models"),
        *v.with_group(v.vcjob("train", "models"), "Running"),
    )

    page = text(viewer.get(MODELS))

    assert "ours/by-hand RunningUntil it is deleted" in page
    assert page.count("Until it ends") == 1


def test_a_jobs_breadcrumb_leads_to_its_namespace_in_that_queue(viewer, two_teams):
    listed = viewer.get(page_of(viewer, "train").context["namespace_link"]).context["page"]

    assert {workload.job_name for workload in listed} == {"train", "tune"}


def test_work_in_a_deleted_or_parent_queue_is_shown_for_what_it_is(viewer):
    load(*v.two_teams(), v.pod_group("lost", "gone", "Pending"), v.pod_group("high", "science"))

    home = text(viewer.get("/"))

    assert "1 job is misconfigured: the queue named does not exist" in home
    assert "1 job is in a parent queue" in home
    assert "the queue “gone”, which does not exist" in text(page_of(viewer, "lost"))
    assert "science is a parent queue" in text(page_of(viewer, "high"))


def test_beside_kueue_each_scheduler_links_to_its_own_findings(viewer):
    load(b.local_queue("ours", "lost", "gone"), v.queue("root"), v.queue("orphan", "gone"))

    links = set(links_in("/", viewer.get("/")))

    assert "/findings/?cluster=prod&scheduler=kueue" in links
    assert "/findings/?cluster=prod&scheduler=volcano" in links


@pytest.mark.also_on_postgresql
def test_a_queue_that_cannot_be_read_is_not_said_not_to_exist(viewer):
    load(v.queue("odd", None, capability={"cpu": "lots"}), v.pod_group("g", "odd", "Pending"))

    assert "Queue odd cannot be read" in text(viewer.get("/"))
    assert "isconfigured" not in text(viewer.get("/")) + text(page_of(viewer, "g"))


def test_a_gangs_minimum_is_not_shown_as_all_that_it_asks(viewer):
    load(*v.two_teams(), v.pod_group("web", "models", minResources={"cpu": "3"}))

    listed = text(viewer.get("/workloads/"))

    assert (listed.count("at least"), listed.count("at least 3 cores")) == (1, 1)


@pytest.mark.parametrize(
    "fields",
    [{"capability": {b.GPU: "20"}}, {"parent": "gone", "deserved": {b.GPU: "20"}}],
    ids=["by its capability", "cut off"],
)
def test_with_no_maximum_the_bar_still_shows_the_tightest_resource(viewer, fields):
    held = {"cpu": "36", b.GPU: "18", "pods": "3"}
    load(v.config_map(), v.queue("root"), v.queue("a", allocated=held, **fields))

    (row,) = (row for row in tree_rows(viewer.get("/")) if row.queue.name == "a")

    assert row.bar.row.resource == b.GPU


def test_the_confirmation_lists_the_children_that_it_reaches(admin, two_teams):
    page = admin.get("/cohorts/prod/volcano/science/actions/?action=close")

    assert [queue.name for queue in page.context["affected_queues"]] == ["models", "secret-sibling"]
    assert "models 1 pending, 0 inqueue, 2 running" in text(page)


def test_nothing_of_another_team_reaches_a_member(member, two_teams):
    load(*b.two_teams(), cluster="secret-cluster")
    client = signed_in("only-here", "member", "prod", ["ours"])
    found = [row for path in LISTS for row in rows(client, path)]
    answers = crawl(client) | crawl(client, "/clusters/") | crawl(client, "/search/?search=e")

    assert {row["name"] for row in found} == {"prod", "root", "science", "models", "train", "tune"}
    assert "secret" not in repr(found)
    assert [url for url, response in answers.items() if "secret" in response.text] == []
    assert client.get("/cluster-queues/prod/volcano/secret-sibling/").status_code == 404
