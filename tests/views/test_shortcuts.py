"""Pages fill forms in, so that the usual tasks take few steps."""

import csv
from urllib.parse import parse_qsl, urlsplit

import pytest

from dashboard.models import Cluster
from dashboard.queries.routes import object_url
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, workload
from tests.support.pages import text
from tests.support.people import signed_in


def research(quota, *more, **options):
    queue = b.cluster_queue("research", quota, **options)
    return [b.flavor(), queue, b.local_queue("ours", "main", "research"), *more]


@pytest.mark.parametrize(
    ("held", "pods", "gpus", "outcome"),
    [(3, "2", "2", "starts"), (7, "1", "1", "starts"), (8, "2", "2", "waits")],
    ids=["fewer pods", "a smaller pod", "half, with no room"],
)
def test_a_smaller_job_is_one_click_from_a_waiting_one(member, held, pods, gpus, outcome):
    running = b.workload("running", requests={b.GPU: str(held)}, admitted_in="research")
    load(*research(b.quota(8, b.GPU), running, b.workload("big", requests={b.GPU: "2"}, count=4)))

    link = member.get(object_url(workload("big"))).context["smaller_link"]

    asked = dict(parse_qsl(urlsplit(link).query))
    assert (asked["pods"], asked["gpus"]) == (pods, gpus)
    assert member.get(link).context["answer"].outcome == outcome


@pytest.mark.parametrize(
    ("spot", "room", "pods"),
    [
        pytest.param((32, "1Ti"), "40 cores at the dump, on default", "5", id="the larger"),
        pytest.param((40, "1Ti"), "40 cores at the dump, on default or spot", "5", id="equal ones"),
        pytest.param((48, "1Ti"), "48 cores at the dump, on spot", "6", id="the later one"),
        pytest.param((48, "8Gi"), "40 cores at the dump, on default", "5", id="short of memory"),
    ],
)
def test_the_room_for_a_smaller_job_is_that_of_one_flavor(member, spot, room, pods):
    """Kueue gives a pod set one flavor for all resources of a group."""

    def offer(flavor, cpu, memory):
        return {"name": flavor, "resources": [b.quota(cpu)[1], b.quota(memory, "memory")[1]]}

    queue, flavors = (
        b.cluster_queue("research"),
        [offer("default", 40, "1Ti"), offer("spot", *spot)],
    )
    queue["spec"]["resourceGroups"] = [{"coveredResources": ["cpu", "memory"], "flavors": flavors}]
    job = b.workload("big", requests={"cpu": "8", "memory": "8Gi"}, count=16)
    load(b.flavor(), b.flavor("spot"), queue, b.local_queue("ours", "main", "research"), job)

    page = member.get(object_url(workload("big")))

    assert f"Room for a smaller one {room} What" in text(page)
    link = page.context["smaller_link"]
    assert dict(parse_qsl(urlsplit(link).query))["pods"] == pods
    assert member.get(link).context["answer"].outcome == "starts"


def test_a_smaller_pod_asks_for_less_cpu_and_memory_too(member):
    job = b.workload("big", requests={b.GPU: "8", "cpu": "64", "memory": "384Gi"})
    queue = b.cluster_queue("research", b.quota(2, b.GPU), b.quota(99), b.quota("1Ti", "memory"))
    load(b.flavor(), queue, b.local_queue("ours", "main", "research"), job)

    link = member.get(object_url(workload("big"))).context["smaller_link"]

    asked = dict(parse_qsl(urlsplit(link).query))
    assert [asked[name] for name in ("gpus", "cpu", "memory")] == ["2", "16", "96Gi"]


def test_a_waiting_jobs_chart_is_of_a_flavor_that_can_take_it(member):
    tainted = b.flavor("spot", nodeTaints=[{"key": "spot", "effect": "NoSchedule"}])
    queue = b.cluster_queue("research", b.quota(1, flavor="spot"))
    queue["spec"]["resourceGroups"][0]["flavors"].append(
        {"name": "default", "resources": [b.quota(4)[1]]}
    )
    jobs = b.workload("running", admitted_in="research", on="spot"), b.workload("big", count=5)
    load(b.flavor(), tainted, queue, b.local_queue("ours", "main", "research"), *jobs)

    assert list(member.get(object_url(workload("big"))).context["chart_quotas"]) == ["default:cpu"]


def test_the_fit_link_keeps_the_jobs_own_kind_of_gpu(member):
    amd = "amd.com/gpu"
    queue = b.cluster_queue("research", b.quota(1, amd, "amd"), b.quota(8, b.GPU))
    jobs = b.workload("on-amd", requests={amd: "2"}), b.workload("on-nv", requests={b.GPU: "9"})
    load(b.flavor(), b.flavor("amd"), queue, b.local_queue("ours", "main", "research"), *jobs)

    for job, flavor in (("on-amd", "amd"), ("on-nv", "default")):
        link = member.get(object_url(workload(job))).context["fit_link"]
        answer = member.get(link).context["answer"]

        assert (answer.outcome, f"on {flavor}" in answer.explanation.text) == ("never", True)


@pytest.mark.parametrize(("of_launcher", "asked"), [("0", ("2", "4")), ("2", None)])
def test_the_fit_link_counts_the_workers_and_never_asks_for_part_of_a_gpu(
    member, of_launcher, asked
):
    job = b.workload("mpi", requests={b.GPU: "4"}, count=2)
    (launcher,) = b.workload("", requests={b.GPU: of_launcher})["spec"]["podSets"]
    job["spec"]["podSets"].append(launcher | {"name": "launcher"})
    load(*research(b.quota(4, b.GPU), job))

    link = member.get(object_url(workload("mpi"))).context["fit_link"]

    query = dict(parse_qsl(urlsplit(link).query))
    assert ((query["pods"], query["gpus"]) if link else None) == asked


@pytest.mark.also_on_postgresql
def test_only_an_admin_is_led_from_stuck_work_to_the_resume(admin, member):
    load(*research(b.quota(1), b.workload("stuck"), stop="Hold"))
    resume = "/cluster-queues/prod/kueue/research/actions/?action=resume"

    for page in ("/", object_url(workload("stuck"))):
        assert (resume in admin.get(page).text, resume in member.get(page).text) == (True, False)


def test_half_of_a_queue_is_half_of_each_amount_that_it_has(admin):
    models = v.queue("models", deserved={b.GPU: "5"}, capability={b.GPU: "12"})
    kueue = research(b.quota("3Gi", "memory", borrow="1Gi"), cohort="all")
    load(*kueue, v.config_map(), v.node(), v.queue("root"), models)

    def after(queue):
        page = f"/cluster-queues/prod/{queue}/actions/"
        halving = admin.get(page, {"action": "shrink"}).context["form"].halving
        return admin.get(f"{page}?{halving}").context["steps"][1].change.after

    assert after("kueue/research") == "nominal 1536Mi, borrowing_limit 512Mi"
    assert after("volcano/models") == "capability 6, deserved 3"


def test_the_gpu_table_downloads_with_one_row_for_each_team(viewer, settings):
    """For an hour, 3 GPUs are used on one flavor and 2 on another."""
    settings.STALE_SECONDS = 7200
    queue = b.cluster_queue("research", b.quota(4, b.GPU), b.quota(4, b.GPU, "fast"))
    jobs = [
        b.workload(on, requests={b.GPU: size}, admitted_in="research", on=on)
        for on, size in (("default", "3"), ("fast", "2"))
    ]
    for at in (0, 60):
        load(queue, b.namespace("ours", team="vision"), *jobs, at=minute(at))

    period = {"from": minute(0).isoformat(), "to": minute(60).isoformat()}
    page = viewer.get("/reports/", {"group": "label:team", **period})

    lines = viewer.get(page.context["tables"][0].csv_link).content.decode("utf-8-sig").splitlines()
    assert [(row["group"], row["hours"]) for row in csv.DictReader(lines)] == [("vision", "5")]


def test_a_stage_of_old_data_does_not_last_until_now(member, two_teams):
    page = object_url(workload("waiting"))
    assert "1 h by the dump" in text(member.get(page))

    Cluster.objects.update(context="prod")
    assert "1 h by the last good poll" in text(member.get(page))


def test_a_page_that_awaits_a_role_or_a_cluster_reloads_once_it_has_come(db):
    client = signed_in("newcomer")
    for awaited, bring in (
        ("/account/awaited/?role", lambda: signed_in("newcomer", "viewer")),
        ("/account/awaited/?cluster", lambda: load(b.flavor())),
    ):
        assert awaited in client.get("/").text
        assert not client.get(awaited).has_header("HX-Refresh")
        bring()
        assert client.get(awaited)["HX-Refresh"] == "true"
