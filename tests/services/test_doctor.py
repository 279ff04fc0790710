"""Runs `queuedeck doctor` as a user does, against real RBAC, PostgreSQL and Redis."""

from io import StringIO

import psycopg
import pytest
import redis
from django.core.management import CommandError, call_command

from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.doctor.checks import CheckStatus, check_broker
from dashboard.schedulers.kueue.actions.workloads import JOB_KINDS
from tests.support import builders as b
from tests.support import jobs as k
from tests.support.fake_cluster import FakeCluster
from tests.support.processes import Installation, free_port, until

pytestmark = pytest.mark.services

RBAC = "/apis/rbac.authorization.k8s.io/v1"
READ = ["list", "watch"]
CORE, JOBS = "/api/v1/namespaces/ours", "/apis/batch/v1/namespaces/ours/jobs"


def grant(plane, name, *rules, namespace="", user="the-reader"):
    """Grant rules, and wait until they hold. Each rule is a group, a resource, verbs and names."""
    scope, kind = (f"/namespaces/{namespace}", "Role") if namespace else ("", "ClusterRole")
    path, named = f"{RBAC}{scope}/{kind.lower()}", {"metadata": {"name": name}}
    listed = [
        {"apiGroups": [group], "resources": [resource], "verbs": verbs, "resourceNames": names}
        for group, resource, verbs, *names in rules
    ]
    subjects = [{"kind": "User", "name": user}]
    plane.call("POST", f"{path}s", named | {"rules": listed})
    role = {"kind": kind, "name": name}
    plane.call("POST", f"{path}bindings", named | {"roleRef": role, "subjects": subjects})
    group, resource, verbs, *names = rules[0]
    asked = {"group": group, "resource": resource, "verb": verbs[0], "namespace": namespace}
    spec = {"user": user, "resourceAttributes": asked | {"name": "".join(names)}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: plane.call("POST", reviews, {"spec": spec})["status"]["allowed"])


def run(command):
    output = StringIO()
    try:
        call_command(command, stdout=output, stderr=output)
    except CommandError:
        return False, output.getvalue()
    return True, output.getvalue()


def test_granting_what_it_names_step_by_step_clears_every_line(plane, settings, transactional_db):
    plane.install("volcano")
    plane.create_namespaces("volcano-system", "kueue-system")
    plane.create(b.kueue_config_map())
    settings.KUBECONFIG = str(plane.kubeconfig())
    settings.SCHEDULER_OPTIONS = {("volcano", "plugin"): {"": "capacity"}}
    until(lambda: run("doctor")[0])  # The server fills its caches.
    settings.KUBECONFIG = str(plane.kubeconfig("reader"))

    works, text = run("doctor")
    assert (works, run("poll")[0]) == (False, False)
    assert f"{plane.url} is reachable, and runs Kubernetes v1." in text
    assert "Signed in as the-reader." in text
    assert "FAILED   Missing: list and watch on workloads.kueue.x-k8s.io. Lost without it:" in text
    assert "Granted" not in text

    grant(plane, "list", ("kueue.x-k8s.io", "*", ["list"]))
    works, text = run("doctor")
    assert not works
    assert "FAILED   Missing: watch on workloads.kueue.x-k8s.io" in text
    assert run("poll")[0]
    plane.create(b.workload("later"))
    until(lambda: not run("poll")[0])

    grant(plane, "watch", ("kueue.x-k8s.io", "*", ["watch"]))
    works, text = run("doctor")
    assert (works, run("poll")[0]) == (True, True)
    assert "limited  Polls leave Volcano out" in text
    assert "limited  Missing: patch on clusterqueues.kueue.x-k8s.io. Lost without it: ever" in text
    assert "limited  Missing: list on events. Lost without it: the live panel's events." in text
    assert text.endswith("Polling can work, within the limits above.\n")

    grant(
        plane,
        "rest",
        *(
            ("kueue.x-k8s.io", plural, ["get", "patch"])
            for plural in ("clusterqueues", "localqueues", "cohorts", "workloads")
        ),
        *((kind.group, kind.plural, ["get", "list", "patch"]) for kind in JOB_KINDS),
        ("admissionregistration.k8s.io", "*", ["list"]),
        ("scheduling.volcano.sh", "queues/status", ["patch"]),
        ("scheduling.volcano.sh", "queues", ["get", "patch", *READ]),
        ("scheduling.volcano.sh", "podgroups", ["get", "patch", *READ]),
        ("batch.volcano.sh", "jobs", ["get", "patch", *READ]),
        ("scheduling.k8s.io", "priorityclasses", READ),
        ("", "nodes", READ),
        ("", "limitranges", READ),
        ("", "resourcequotas", READ),
        ("node.k8s.io", "runtimeclasses", READ),
        *(
            ("resource.k8s.io", plural, READ)
            for plural in (
                "resourceclaimtemplates",
                "resourceclaims",
                "resourceslices",
                "deviceclasses",
            )
        ),
        ("", "configmaps", ["get"], "kueue-manager-config", "cluster-autoscaler-status"),
        ("", "namespaces", READ),
        ("", "pods", READ),
        ("", "events", ["list"]),
        ("batch", "jobs", ["list"]),
        ("apps", "statefulsets", ["list"]),
        ("apps", "deployments", ["list"]),
        ("apps", "deployments", ["get"], "kueue-controller-manager", "volcano-scheduler"),
        ("", "namespaces", ["get"], "kube-system"),
    )
    config_map = ("", "configmaps", ["get"], "volcano-scheduler-configmap")
    grant(plane, "config", config_map, namespace="volcano-system")
    grant(plane, "commands", ("bus.volcano.sh", "commands", ["create"]), namespace="default")
    works, text = run("doctor")
    assert text.endswith("\nPolling can work.\n"), text
    works, text = run("poll")
    assert (works, "Cannot read" in text) == (True, False)


def test_each_right_of_look_ups_serves_its_own_part(plane, settings, member):
    container = {"name": "main", "image": "a", "env": [{"name": "TOKEN", "value": "hush"}]}
    job = plane.call("POST", JOBS, k.job("train", pod={"containers": [container]}, uid=None))
    typo = {k.QUEUE: "main", "kueue.x-k8s.io/priority-class": "hihg"}
    plane.call("POST", JOBS, k.job("typo", labels=typo, uid=None))
    workload = k.owned(b.workload("train", admitted_in="research"), job)
    workload = plane.call("POST", plane.path(workload, named=False), workload)
    plane.call("POST", f"{CORE}/serviceaccounts", {"metadata": {"name": "default"}})
    # It gets the labels that the API server gave the Job's template, as from the Job controller.
    labels = job["spec"]["template"]["metadata"]["labels"]
    pod = plane.call("POST", f"{CORE}/pods", k.pod("odd", owner=job, labels=labels, uid=None))
    plane.call("PATCH", f"{CORE}/pods/odd/status", {"status": k.waiting("ImagePullBackOff")})
    for about in (workload, job, pod):
        plane.call("POST", f"{CORE}/events", k.event(about, about["kind"]))
    grant(plane, "poll", ("kueue.x-k8s.io", "*", ["list", "watch"]), user="looker")
    settings.KUBECONFIG = str(plane.kubeconfig(user={"as": "looker"}))
    settings.SERVED_CONTEXTS = ["real"]
    until(
        lambda: poll(cluster_for(PollTarget("prod", "real"))) and member.get("/jobs/ours/train").url
    )

    panel = k.panel(member, workload)
    assert [panel[part]["error"]["code"] for part in ("pods", "events")] == ["forbidden"] * 2
    assert [bool(manifest["yaml"]) for manifest in panel["manifests"]] == [True, False]
    assert member.get("/jobs/ours/typo").status_code == 404

    kinds = [("", "pods"), ("", "events"), ("batch", "jobs")]
    grant(plane, "look", *((*kind, ["list"]) for kind in kinds), namespace="ours", user="looker")
    panel = k.panel(member, workload)
    assert [(f["fault"], f["pods"]) for f in panel["pods"]["faults"]] == [("image-pull", ["odd"])]
    assert {event["reason"] for event in panel["events"]["results"]} == {"Workload", "Job", "Pod"}
    text = panel["manifests"][1]["yaml"]
    assert text.startswith("apiVersion: batch/v1\nkind: Job\n")
    assert ("name: TOKEN" in text, "hush" in text, "managedFields" in text) == (True, False, False)
    assert member.get("/api/v1/jobs/ours/odd/").json()["workload"]["name"] == "job-train"
    (reason,) = member.get("/api/v1/jobs/ours/typo/").json()["reasons"]
    assert reason["reason"] == "priority-class-missing"


@pytest.fixture
def kubeconfig(tmp_path):
    with FakeCluster(b.two_teams()) as cluster:
        yield cluster.write_kubeconfig(tmp_path)


def test_it_goes_on_past_a_dead_database_and_broker(tmp_path, kubeconfig):
    dead = f"hush@127.0.0.1:{free_port()}"
    urls = {"DATABASE_URL": f"postgres://user:{dead}/queuedeck", "REDIS_URL": f"redis://:{dead}"}

    done = Installation(tmp_path, KUBECONFIG=kubeconfig, **urls).run("doctor", check=False)

    assert done.returncode == 1
    assert "FAILED   Database (PostgreSQL, queuedeck on 127.0.0.1) cannot be used" in done.stdout
    assert "FAILED   Broker (Redis) cannot be used" in done.stdout
    assert "ok       A trial poll worked." in done.stdout
    assert done.stderr == "CommandError: Polling cannot work. See FAILED under: Queuedeck.\n"
    assert "hush" not in done.stdout


def test_postgresql_must_be_migrated_and_take_writes(tmp_path, kubeconfig, database_url):
    installed = Installation(tmp_path, KUBECONFIG=kubeconfig, DATABASE_URL=database_url)
    assert "Run `queuedeck migrate`" in installed.run("doctor", check=False).stdout
    installed.run("migrate")
    assert "is up to date, and takes writes" in installed.run("doctor").stdout

    with psycopg.connect(database_url, autocommit=True) as connection:
        name = connection.info.dbname
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")

    for command in ("doctor", "poll"):
        done = installed.run(command, check=False)
        assert (done.returncode, "read-only" in done.stdout + done.stderr) == (1, True)


def test_a_broker_is_limited_until_a_worker_answers(
    tmp_path, kubeconfig, redis_url, settings, monkeypatch
):
    monkeypatch.setattr("dashboard.doctor.checks.PING_SECONDS", 0.3)
    settings.REDIS_URL = redis_url
    assert [check.status for check in check_broker()] == [CheckStatus.OK, CheckStatus.LIMITED]

    installed = Installation(tmp_path, KUBECONFIG=kubeconfig, REDIS_URL=redis_url)
    with installed.start(
        "celery", "--app", "dashboard", "worker", "--without-mingle", "--pool=solo"
    ):
        until(lambda: check_broker()[-1] == (CheckStatus.OK, "Celery workers that answer: 1."))


def test_a_broker_that_answers_but_takes_no_writes_fails(redis_url, settings):
    settings.REDIS_URL = redis_url
    with redis.Redis.from_url(redis_url) as broker:
        broker.config_set("min-replicas-to-write", 1)

    (check,) = check_broker()

    assert (check.status, "replicas" in check.text) == (CheckStatus.FAILED, True)


def test_a_malformed_broker_address_is_not_quoted(settings):
    settings.REDIS_URL = f"redis://:hush/more@127.0.0.1:{free_port()}"

    (check,) = check_broker()

    assert (check.status, "hush" in check.text) == (CheckStatus.FAILED, False)
