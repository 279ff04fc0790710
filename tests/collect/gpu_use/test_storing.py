"""Checks what is made of samples of GPU use. Times are minutes, and sums are done by hand."""

import pytest

from dashboard.collect.clocks import move_to_present
from dashboard.collect.gpu_use.storing import store_gpu_use
from dashboard.models import Cluster, DataVersion, GpuUse
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, stamp
from tests.support.gpu_samples import (
    chart,
    gpu_job,
    gpu_minutes,
    gpu_queues,
    latest_use,
    samples,
    second,
)
from tests.support.nodes import node, pod

pytestmark = pytest.mark.django_db


def stored(jobs, found, now=120):
    load(*gpu_queues(), *jobs, at=minute(now))
    store_gpu_use(Cluster.objects.get(), found, second(now))


def test_a_job_has_the_mean_of_its_gpus():
    found = samples("train-bcdfg", 0.8, 0, 120) + samples("train-hjklm", 0.2, 0, 120)
    stored([gpu_job("train", 2)], found)
    assert latest_use() == {"train": (0.5, False)}
    assert chart("train") == dict.fromkeys(range(0, 120, 5), 0.5)
    assert gpu_minutes() == (120, 240)


@pytest.mark.also_on_postgresql
def test_steps_that_are_stored_again_count_once():
    for now in 60, 120, 120:
        stored([gpu_job("train")], samples("train-bcdfg", 0.5, 0, now), now)
    assert gpu_minutes() == (60, 120)


@pytest.mark.parametrize(("busy_until", "is_idle"), [(60, True), (65, False)])
def test_idle_takes_a_full_hour_across_collections(busy_until, is_idle):
    found = samples("nb-bcdfg", 0.5, 0, busy_until) + samples("nb-bcdfg", 0, busy_until, 120)
    for now in 90, 120:
        stored([gpu_job("nb")], [sample for sample in found if sample.at <= second(now)], now)
    assert latest_use() == {"nb": (0, is_idle)}
    assert GpuUse.objects.get().idle_since == minute(busy_until)


@pytest.mark.parametrize(
    "step",
    [
        [],
        samples("nb-bcdfg", 0, 85, 90, peak=0.3),
        samples("nb-bcdfg", 0, 85, 90, coverage=0.6),
        samples("nb-bcdfg", float("nan"), 85, 90),
        samples("nb-bcdfg", -1, 85, 90),
    ],
    ids=["missing", "burst", "partly measured", "NaN", "negative"],
)
def test_one_step_breaks_the_hour(step):
    stored([gpu_job("nb")], samples("nb-bcdfg", 0, 0, 85) + step + samples("nb-bcdfg", 0, 90, 120))
    assert latest_use() == {"nb": (0, False)}
    assert GpuUse.objects.get().idle_since == minute(90)


def test_a_job_with_an_unmeasured_gpu_is_unknown():
    stored([gpu_job("half", 2), gpu_job("none")], samples("half-bcdfg", 0, 0, 120))
    assert (latest_use(), chart("half")) == ({}, {})
    assert gpu_minutes() == (0, 120)


def test_a_new_job_gets_nothing_of_an_earlier_namesake():
    stored([gpu_job("nb", submitted=102, admitted=102)], samples("nb-bcdfg", 0, 0, 120))
    assert latest_use() == {"nb": (0, False)}
    assert chart("nb") == {105: 0, 110: 0, 115: 0}


def test_the_hour_begins_again_with_a_new_run():
    stored([gpu_job("nb")], samples("nb-bcdfg", 0, 0, 90), 90)
    assert latest_use() == {"nb": (0, True)}
    load(*gpu_queues(), gpu_job("nb", evicted=(91, "Preempted")), at=minute(91))
    assert latest_use() == {}
    load(*gpu_queues(), gpu_job("nb", admitted=95), at=minute(96))
    assert latest_use() == {}
    stored([gpu_job("nb", admitted=95)], samples("nb-hjklm", 0, 95, 120))
    assert GpuUse.current().get().idle_since == minute(95)


def test_a_readmitted_pod_group_does_not_keep_the_figure_of_its_earlier_run():
    def load_in_phase(phase, at):
        owner = "batch/v1", "Job", "nb"
        group = v.pod_group("nb", "q", phase, owner=owner, minResources={b.GPU: "1"})
        return load(v.queue("q"), group, at=minute(at))

    store_gpu_use(load_in_phase("Running", 120), samples("nb-bcdfg", 0, 0, 120), second(120))
    assert latest_use() == {"nb": (0, True)}
    load_in_phase("Pending", 121)
    load_in_phase("Running", 122)
    assert latest_use() == {}


def test_the_new_pod_of_a_readmitted_job_counts_at_once():
    load(*gpu_queues(), gpu_job("nb"), at=minute(115))
    load(*gpu_queues(), gpu_job("nb", evicted=(117, "Preempted")), at=minute(117))
    job = gpu_job("nb", admitted=118)
    new_pod = pod("nb-hjklm", "n1", 1, workload=job)
    new_pod["metadata"]["creationTimestamp"] = stamp(118)
    others = node("n1"), pod("dns", "n1", namespace="kube-system")
    stored([job, new_pod, *others], samples("nb-hjklm", 0.5, 115, 120, coverage=0.4))
    assert latest_use() == {"nb": (0.5, False)}


def test_a_job_that_has_ended_still_counts():
    stored([gpu_job("done", ended=(30, "Succeeded"))], samples("done-bcdfg", 0.5, 0, 35))
    assert (latest_use(), gpu_minutes()) == ({}, (15, 30))


def test_a_name_that_two_jobs_could_have_made_is_unknown():
    found = samples("sweep-1-bcdfg", 0, 0, 120) + samples("sweep-big-bcdfg", 1, 0, 120)
    stored([gpu_job("sweep"), gpu_job("sweep-1"), gpu_job("sweep-big")], found)
    assert latest_use() == {"sweep-big": (1, False)}


def test_a_pod_of_another_namespace_does_not_count():
    stored([gpu_job("nb")], samples("nb-bcdfg", 0, 0, 120, namespace="theirs"))
    assert latest_use() == {}


def test_an_unknown_kind_of_job_has_the_pods_that_begin_with_its_name():
    job = gpu_job("etl")
    job["metadata"]["ownerReferences"][0] |= {"apiVersion": "example.com/v1", "kind": "Pipeline"}
    stored([job], samples("etl-stage-one", 0.5, 0, 120))
    assert latest_use() == {"etl": (0.5, False)}


def test_a_spark_application_has_the_gpus_of_its_executors():
    job = gpu_job("etl")
    kind = {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication"}
    job["metadata"]["ownerReferences"][0] |= kind
    stored([job], samples("etl-4f1c9a8d3b7e6052-exec-1", 0.5, 0, 120))
    assert latest_use() == {"etl": (0.5, False)}


@pytest.mark.parametrize(
    ("utilization", "expected"), [(0.9, {}), (0, {"one": (0, True), "two": (0, True)})]
)
def test_a_shared_gpu_tells_only_that_nobody_uses_it(utilization, expected):
    pods = "one-bcdfg", "two-bcdfg"
    found = [row for pod in pods for row in samples(pod, utilization, 0, 120, device="GPU-0")]
    stored([gpu_job("one"), gpu_job("two")], found)
    assert latest_use() == expected


def test_a_replica_of_a_busy_gpu_is_unknown():
    stored([gpu_job("nb", resource="nvidia.com/gpu.shared")], samples("nb-bcdfg", 0.9, 0, 120))
    assert latest_use() == {}


def test_a_mig_device_counts_for_the_resource_of_its_profile():
    small, large = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"
    job = b.workload("mix", requests={small: "1", large: "1"}, admitted_in="a")
    found = samples("mix-bcdfg", 0.25, 60, 120, device="GPU-0/1", mig_profile="1g.5gb")
    found += samples("mix-bcdfg", 0.75, 60, 120, device="GPU-0/2", mig_profile="3g.20gb")
    stored([job], found)
    assert (gpu_minutes(small), gpu_minutes(large)) == ((15, 60), (45, 60))


def test_old_figures_turn_unknown():
    stored([gpu_job("nb")], samples("nb-bcdfg", 0, 0, 120))
    load(*gpu_queues(), gpu_job("nb"), at=minute(134))
    assert latest_use() == {"nb": (0, True)}
    load(*gpu_queues(), gpu_job("nb"), at=minute(136))
    assert latest_use() == {}


def test_a_collection_that_finds_nothing_keeps_the_data_version():
    stored([gpu_job("nb")], [])
    token = DataVersion.objects.get().token
    store_gpu_use(Cluster.objects.get(), [], second(125))
    assert DataVersion.objects.get().token == token
    store_gpu_use(Cluster.objects.get(), samples("nb-bcdfg", 0, 125, 130), second(130))
    assert DataVersion.objects.get().token != token


def test_more_series_than_the_job_has_gpus_are_not_all_its_own():
    stored([gpu_job("nb")], samples("nb-bcdfg", 0, 0, 120) + samples("nb-hjklm", 0, 0, 120))
    assert latest_use() == {}


def test_a_workload_that_a_manager_has_dispatched_has_no_pods_here():
    job = gpu_job("nb")
    job["status"]["clusterName"] = "worker1"
    stored([job], samples("nb-bcdfg", 0, 0, 120))
    assert (latest_use(), gpu_minutes()) == ({}, (0, 0))


@pytest.mark.also_on_postgresql
def test_a_volcano_job_has_the_pods_of_its_tasks_also_before_it_was_first_seen():
    job = v.vcjob("train", "q", replicas=2, requests={b.GPU: "1"})
    cluster = load(v.queue("q"), *v.with_group(job), at=minute(120))
    found = samples("train-main-0", 1, 0, 120) + samples("train-main-1", 0, 0, 120)
    store_gpu_use(cluster, found + samples("train-other-0", 0, 0, 120), second(120))
    assert latest_use() == {"train": (0.5, False)}
    assert (len(chart("train")), gpu_minutes()) == (24, (0, 0))


def test_collecting_goes_on_after_a_fast_clock_is_set_back():
    stored([gpu_job("nb")], samples("nb-bcdfg", 0, 2880, 3000), 3000)
    move_to_present(Cluster.objects.get(), minute(60))
    assert (GpuUse.objects.count(), chart("nb"), gpu_minutes()) == (0, {}, (0, 0))
    stored([gpu_job("nb")], samples("nb-bcdfg", 0.5, 60, 120))
    assert gpu_minutes() == (30, 60)
