"""Tests a preview's details. `tests/schedulers` covers which workloads start and stop."""

import pytest
import yaml

from dashboard.models import ActionStep, Cluster
from dashboard.schedulers.kueue.preview import MAX_EFFORT
from tests.support import builders as b
from tests.support.acting import act, edit, preview
from tests.support.dumps import load, minute
from tests.support.waiting import asks, holds, one_queue

RESEARCH = "/api/v1/cluster-queues/prod/kueue/research/"
MAIN = "/api/v1/local-queues/prod/kueue/ours/main/"
CPU = {"flavor": "default", "resource": "cpu"}


def warned(found, words):
    return any(words in warning for warning in found["warnings"])


def test_a_drain_tells_the_time_lost_the_bars_and_the_age(two_teams, admin):
    """It was admitted at 08:05, and the dump is of 09:00."""
    found = preview(admin, RESEARCH, "drain")

    assert found["lost"] == [{"workload": "ours/job-running", "seconds": 55 * 60}]
    assert [
        (quota["name"], quota["before"]["allocated"], quota["after"]["allocated"])
        for quota in found["quotas"]
    ] == [("research", 3, 0), ("root", 4, 1)]
    assert (found["as_of"], found["age_seconds"] > 0) == (f"{minute(0):%FT%TZ}", True)


def test_it_warns_of_what_surprises(two_teams, admin):
    """With nothing of its own, research can get the 4 of the cohort, and one job asks for 5."""
    lowered = preview(admin, RESEARCH, "set-quota", **CPU, nominal="0")

    assert warned(preview(admin, RESEARCH, "pause"), "A paused queue still lends")
    assert warned(preview(admin, MAIN, "drain"), "may not be woken")
    assert warned(lowered, "Lowering quota evicts nobody")
    assert warned(lowered, "1 waiting workload would no longer ever fit")
    assert (lowered["stranded"], lowered["evicts"]) == (["ours/job-waiting"], [])
    assert preview(admin, RESEARCH, "set-quota", **CPU, nominal="3")["warnings"] == []


def test_a_queue_that_lends_nothing_is_not_said_to(admin):
    load(b.flavor(), b.cluster_queue("research", b.quota(2, lend=0), cohort="root"))

    assert preview(admin, RESEARCH, "pause")["warnings"] == []


def test_a_move_has_one_preview_for_both_queues(two_teams, admin):
    found = preview(admin, RESEARCH, "move", **CPU, to="secret-queue", amount="2")

    nominal = {quota["name"]: quota["after"]["nominal"] for quota in found["quotas"]}
    assert nominal == {"research": 0, "secret-queue": 6, "secret-cohort": 6}


@pytest.mark.parametrize(
    ("marks", "tool"),
    [
        ({"annotations": {"argocd.argoproj.io/tracking-id": "queues:x"}}, "Argo CD"),
        (
            {
                "managedFields": [{"manager": "argocd-controller"}],
                "labels": {"app.kubernetes.io/managed-by": "Helm"},
            },
            "Argo CD",
        ),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "queues"}}, "Flux"),
        ({"labels": {"app.kubernetes.io/managed-by": "Helm"}}, "Helm"),
        ({"labels": {"app.kubernetes.io/instance": "queues"}}, None),
        (
            {
                "labels": {"kustomize.toolkit.fluxcd.io/name": "queues"},
                "annotations": {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"},
            },
            None,
        ),
    ],
)
def test_a_managed_object_gets_a_warning_and_the_yaml_to_commit(admin, marks, tool):
    def queue(nominal):
        return b.cluster_queue(
            "research", b.quota("8Gi", "memory"), b.quota(nominal, lend="1"), cohort="root"
        )

    managed = queue("2")
    managed["metadata"] |= marks
    load(b.flavor(), managed)

    found = preview(admin, RESEARCH, "set-quota", **CPU, nominal="3")

    assert (warned(found, f"managed by {tool}"), bool(found["manifest"])) == (bool(tool),) * 2
    if tool:
        assert yaml.safe_load(found["manifest"])["spec"] == {
            "resourceGroups": queue("3")["spec"]["resourceGroups"]
        }


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_the_yaml_to_commit_has_the_version_that_the_cluster_serves(fake, admin, version):
    by_helm = {"labels": {"app.kubernetes.io/managed-by": "Helm"}}
    edit(fake, "ClusterQueue", "research", lambda queue: queue["metadata"].update(by_helm))
    fake.serve(ClusterQueue=version)
    fake.poll()

    found = preview(admin, RESEARCH, "pause")

    assert yaml.safe_load(found["manifest"])["apiVersion"] == f"kueue.x-k8s.io/{version}"


def test_a_changed_setting_gives_409_with_a_fresh_preview(fake, admin):
    asked = CPU | {"nominal": "9"}
    stale = act(admin, RESEARCH, "set-quota", **asked, dry_run=True).json()["expected"]
    fake.put(b.cluster_queue("research", b.quota(3), cohort="root"))

    answer = act(admin, RESEARCH, "set-quota", **asked, expected=stale)

    fresh = answer.json()
    assert (answer.status_code, fresh["preview"]["quotas"][0]["before"]["nominal"]) == (409, 3)
    assert act(admin, RESEARCH, "set-quota", **asked, expected=fresh["expected"]).status_code == 200


def test_closing_that_has_become_closed_is_no_conflict(volcano, admin):
    url = "/api/v1/cluster-queues/prod/volcano/models/"
    edit(volcano, "Queue", "models", lambda queue: queue["status"].update(state="Closing"))
    expected = act(admin, url, "open", dry_run=True).json()["expected"]
    edit(volcano, "Queue", "models", lambda queue: queue["status"].update(state="Closed"))

    assert act(admin, url, "open", expected=expected).status_code == 202


def test_a_drain_spares_a_paused_local_queue_and_says_so(fake, admin):
    act(admin, MAIN, "pause")

    found = preview(admin, RESEARCH, "drain")

    assert (found["evicts"], warned(found, "local queue that is paused")) == ([], True)
    effects = act(admin, RESEARCH, "drain", dry_run=True).json()["effects"]
    assert "except in paused local queues" in " ".join(effects)


def test_a_preview_right_after_an_action_says_that_it_may_be_behind(fake, admin):
    def is_unsure():
        return "right after another action" in str(preview(admin, RESEARCH, "resume")["doubts"])

    act(admin, RESEARCH, "pause")
    ActionStep.objects.update(changed_at=Cluster.objects.get().polled_at)
    assert is_unsure()

    ActionStep.objects.update(changed_at=minute(0))
    assert not is_unsure()


@pytest.mark.parametrize(("effort", "is_warned"), [(0, True), (MAX_EFFORT, False)])
def test_it_warns_of_a_simulation_that_stopped_early(admin, monkeypatch, effort, is_warned):
    monkeypatch.setattr("dashboard.schedulers.kueue.preview.MAX_EFFORT", effort)
    queue = one_queue(b.quota(2), preemption={"withinClusterQueue": "LowerPriority"})
    load(*queue, holds("running", 2), asks("preemptor", 2, priority=1), asks("small", 1))

    found = preview(admin, "/api/v1/cluster-queues/prod/kueue/cq/", "set-quota", **CPU, nominal="3")

    assert warned(found, "stopped early") == is_warned
