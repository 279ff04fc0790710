"""The benchmark's awkward clusters have the shapes that they claim."""

from collections import Counter

import pytest

from benchmarks.scale.clusters import shapes
from benchmarks.scale.clusters.kueue import Kueue
from benchmarks.scale.clusters.teams import all_objects, busy_team, slim_template, team_with_backlog
from benchmarks.scale.clusters.volcano import Volcano
from dashboard.models import Node, Pod, UnreadableObject, Workload
from tests.support.dumps import cohort, gpus, load, queue


def load_shape(manifests, teams):
    load(*all_objects(manifests, teams))
    assert not UnreadableObject.objects.exists()


def test_one_cohort_has_every_queue(db):
    load_shape(shapes.ONE_COHORT, [busy_team(0), busy_team(1)])
    assert queue("cq-0000").parent == queue("cq-0001").parent


def test_a_queue_has_49_resources(db):
    load_shape(shapes.MANY_RESOURCES, [busy_team(0)])
    assert len(queue("cq-0000").quotas) == 49


def test_one_queue_has_the_whole_line(db):
    load_shape(Kueue(slim_template), [team_with_backlog(30)])
    assert queue("cq-0000").pending == 30


def test_volcano_has_a_workload_for_each_job_and_knows_its_quota(db):
    team = busy_team(0)
    load(*shapes.with_hardware(Volcano(), [team]))
    stored = Workload.objects.values_list("uid", "state")
    assert set(stored) == {(job.uid, job.state) for job in team.jobs}
    assert Workload.objects.filter(job_group="batch.volcano.sh").exists()
    assert gpus(cohort("cohort-0"), "nominal", "maximum") == (40, 48)


@pytest.mark.parametrize("manifests", [Kueue(), Kueue(has_topology=True), Volcano()])
def test_admitted_jobs_have_their_pods_on_nodes_and_one_job_is_refused(db, manifests):
    teams = [busy_team(0), busy_team(1)]
    load(*shapes.with_hardware(manifests, teams))

    assert not UnreadableObject.objects.exists()
    assert Node.objects.count() == 4
    of_jobs = {job.uid: job.pods for team in teams for job in team.admitted}
    assert Counter(Pod.objects.values_list("workload_uid", flat=True)) == of_jobs | {"": 4 * 5}
    refused = Pod.objects.filter(node="").exclude(refusal="")
    assert {pod.workload_uid for pod in refused} == {teams[1].admitted[-1].uid}
