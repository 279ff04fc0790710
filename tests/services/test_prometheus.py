"""Collects GPU use from a real Prometheus. Times are minutes, and sums are done by hand."""

import subprocess
from collections import defaultdict
from datetime import timedelta

import pytest

from dashboard.collect.gpu_use.collecting import collect_gpu_use
from dashboard.collect.gpu_use.exporters import ENGINE_ACTIVE, GPU_UTIL
from dashboard.doctor.gpu_use import check_prometheus
from dashboard.models import Cluster, GpuCollection, GpuUse
from tests.support.dumps import load, minute, stamp
from tests.support.gpu_samples import chart, gpu_job, gpu_minutes, gpu_queues, latest_use, second
from tests.support.nodes import node, pod
from tests.support.processes import Installation, Service, free_port, program, until

pytestmark = [pytest.mark.services, pytest.mark.django_db]

MIG = "nvidia.com/mig-1g.5gb"
BLANK = 9223372036854775794  # DCGM_INT64_NOT_SUPPORTED
FLEET = 1000  # From this minute on, Prometheus has the series of two clusters.
LAST = 2000  # This is the minute of the newest samples, which came every 60 s.
TARGET = {"pod": "nvidia-dcgm-exporter-x7k2p", "namespace": "gpu-operator"}


def series(metric, name, value, start=0, end=122, *, exported=False, every=30, **labels):
    """Yield a GPU's samples, one every so many seconds. `value` may be a function of the minute."""
    owner = {"pod": name, "namespace": "ours"} if name else {}
    if exported:
        owner = TARGET | {f"exported_{label}": text for label, text in owner.items()}
    labels = {"gpu": "0", "UUID": f"GPU-{name}", "Hostname": "n1"} | owner | labels
    text = ",".join(f'{label}="{text}"' for label, text in labels.items() if text)
    for halves in range(int(2 * start), int(2 * end) + 1, every // 30):
        sample = value(halves / 2) if callable(value) else value
        yield metric, f"{metric}{{{text}}} {sample} {second(halves / 2)}\n"


def history():
    on_mig = {"GPU_I_ID": "7", "GPU_I_PROFILE": "1g.5gb", "UUID": "GPU-a100"}
    amd = {"UUID": "", "gpu": "", "Hostname": "", "serial_number": "6924", "hostname": "n2"}
    bare = {"UUID": "", "gpu": "", "Hostname": ""}
    return [
        series(ENGINE_ACTIVE, "plain-bcdfg", 0.8),
        series(ENGINE_ACTIVE, "plain-bcdfg", 0.4, gpu="1", UUID="GPU-second"),
        series(GPU_UTIL, "plain-bcdfg", 100),
        series(GPU_UTIL, "exported-bcdfg", 30, exported=True),
        series(GPU_UTIL, "", 0, exported=True),
        series(ENGINE_ACTIVE, "twice-bcdfg", 0.5, job="pods"),
        series(ENGINE_ACTIVE, "twice-bcdfg", 0.5, job="services", exported=True),
        series(ENGINE_ACTIVE, "mig-bcdfg", 0.25, **on_mig),
        series(GPU_UTIL, "mig-bcdfg", 0, **on_mig),
        series(GPU_UTIL, "mig-blind-bcdfg", 0, **on_mig | {"GPU_I_ID": "8"}),
        series(ENGINE_ACTIVE, "stuck-bcdfg", 0),
        series(GPU_UTIL, "stuck-bcdfg", 90),
        series(ENGINE_ACTIVE, "noisy-bcdfg", 0.000002),
        series(GPU_UTIL, "noisy-bcdfg", 70),
        series(GPU_UTIL, "bare-bcdfg", 0, **bare),
        series(GPU_UTIL, "devices-bcdfg", 20, device="nvidia0", **bare),
        series(GPU_UTIL, "devices-bcdfg", 60, device="nvidia1", **bare),
        series(GPU_UTIL, "late-bcdfg", 0, LAST - 90, LAST, every=60),
        series(ENGINE_ACTIVE, "half-bcdfg", 0),
        series(ENGINE_ACTIVE, "gone-bcdfg", 0, end=100),
        series(ENGINE_ACTIVE, "nan-bcdfg", "NaN"),
        series(GPU_UTIL, "blank-bcdfg", BLANK),
        series(ENGINE_ACTIVE, "idle-bcdfg", lambda at: 0.9 if at <= 30 else 0, exported=True),
        series(ENGINE_ACTIVE, "burst-bcdfg", lambda at: 0.004 if at == 100.5 else 0),
        series(ENGINE_ACTIVE, "woken-bcdfg", lambda at: 1 if at > 120 else 0),
        series(ENGINE_ACTIVE, "outage-bcdfg", 0, end=81),
        series(ENGINE_ACTIVE, "outage-bcdfg", 0, start=87),
        series(ENGINE_ACTIVE, "restarted-bcdfg", 0.5, end=60),
        series(ENGINE_ACTIVE, "restarted-hjklm", 1, start=60.5),
        series(ENGINE_ACTIVE, "moved-bcdfg", 0, end=91),
        series(ENGINE_ACTIVE, "moved-hjklm", 0, start=92),
        series(ENGINE_ACTIVE, "any-name", 0.7),
        series("gpu_gfx_activity", "amd-bcdfg", 20, gpu_id="0", **amd),
        series("gpu_gfx_activity", "amd-bcdfg", 60, gpu_id="1", **amd),
        *(
            series(ENGINE_ACTIVE, "nb-bcdfg", value, FLEET, FLEET + 12, **labels)
            for value, labels in (
                (0.2, {"cluster": "east", "Hostname": "e1", "UUID": "GPU-e"}),
                (0.6, {"cluster": "west", "Hostname": "w1", "UUID": "GPU-w"}),
            )
        ),
    ]


@pytest.fixture(scope="module")
def prometheus_url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    by_metric = defaultdict(list)
    for metric, line in (sample for samples in history() for sample in samples):
        by_metric[metric].append(line)
    (folder / "history").write_text("".join(map("".join, by_metric.values())) + "# EOF\n")
    (folder / "prometheus.yml").write_text("{}")
    fill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(fill, cwd=folder, check=True, capture_output=True)
    command = [
        *(program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"),
        *(f"--web.listen-address=127.0.0.1:{port}", "--web.route-prefix=/team=ml"),
    ]
    with Service(port, command, folder / "log", lambda said: "Server is ready" in said, cwd=folder):
        yield f"http://127.0.0.1:{port}/team=ml/"


@pytest.fixture(autouse=True)
def configured(settings, prometheus_url):
    settings.PROMETHEUS_URL = {"": prometheus_url}


def collected(*objects, at=121, cluster="prod"):
    loaded = load(*gpu_queues(), *objects, at=minute(at), cluster=cluster)
    collect_gpu_use(loaded, rest=timedelta())
    return GpuCollection.objects.get(cluster=loaded).error


def test_both_label_layouts_count_and_a_gpu_that_is_scraped_twice_counts_once():
    assert collected(gpu_job("plain", 2), gpu_job("exported"), gpu_job("twice")) == ""
    assert latest_use() == {"plain": (0.6, False), "exported": (0.3, False), "twice": (0.5, False)}
    assert gpu_minutes() == ((0.8 + 0.4 + 0.3 + 0.5) * 120, 4 * 120)


def test_gpu_util_of_a_mig_device_is_never_used():
    collected(gpu_job("mig", resource=MIG), gpu_job("mig-blind", resource=MIG))
    assert latest_use() == {"mig": (0.25, False)}
    assert gpu_minutes(MIG) == (30, 120)


def test_a_busy_gpu_whose_profiling_has_failed_is_not_idle():
    collected(gpu_job("stuck"), gpu_job("noisy"))
    assert latest_use() == {"stuck": (0.9, False), "noisy": (0.7, False)}


def test_a_series_that_names_no_gpu_stands_for_all_those_of_its_pod():
    collected(gpu_job("bare", 4), gpu_job("devices", 2))
    assert latest_use() == {"bare": (0, True), "devices": (0.4, False)}
    assert gpu_minutes() == ((0.2 + 0.6) * 120, 6 * 120)


def test_a_query_may_give_one_series_for_each_pod(settings):
    settings.PROMETHEUS_QUERY = "avg by (namespace, pod) (gpu_gfx_activity) / 100"
    collected(gpu_job("amd", 2, "amd.com/gpu"))
    assert latest_use() == {"amd": (0.4, False)}


@pytest.mark.parametrize("delay", [1, 3, 4.5])
def test_a_job_is_idle_though_samples_arrive_late(delay):
    collected(gpu_job("late", admitted=LAST - 90), at=LAST + delay)
    assert latest_use() == {"late": (0, True)}


def test_all_is_unknown_five_minutes_after_the_last_sample():
    for delay in 1, 3, 6:
        collected(gpu_job("late", admitted=LAST - 90), at=LAST + delay)
        assert bool(latest_use()) == (delay < 5)


def test_the_past_is_filled_in_once_a_wrong_selector_is_corrected(settings):
    settings.PROMETHEUS_SELECTOR = {"": '{cluster="typo"}'}
    collected(gpu_job("idle"))
    settings.PROMETHEUS_SELECTOR = {}
    collected(gpu_job("idle"))
    assert latest_use() == {"idle": (0, True)}


@pytest.mark.parametrize(
    "labels",
    [{"nvidia.com/gpu.replicas": "4"}, {"cloud.google.com/gke-gpu-sharing-strategy": "mps"}],
)
def test_a_time_sliced_gpu_tells_only_that_nobody_uses_it(labels):
    collected(gpu_job("exported"), gpu_job("idle"), node("n1", labels=labels))
    assert latest_use() == {"idle": (0, True)}


def test_missing_and_invalid_series_are_unknown():
    jobs = map(gpu_job, ("no-exporter", "gone", "nan", "blank"))
    assert collected(*jobs, gpu_job("half", 2)) == ""
    assert latest_use() == {}
    assert max(chart("gone")) == 95


def test_idle_needs_an_unbroken_hour_at_zero():
    collected(*map(gpu_job, ("idle", "burst", "woken", "outage")))
    rows = GpuUse.current().values_list("workload__job_name", "is_idle", "idle_since")
    assert set(rows) == {
        ("idle", True, minute(30)),
        ("burst", False, minute(105)),
        ("woken", False, None),
        ("outage", False, minute(90)),
    }


def test_a_replaced_pod_keeps_the_history_of_its_job():
    collected(gpu_job("restarted"), gpu_job("moved"))
    assert latest_use() == {"restarted": (1, False), "moved": (0, True)}
    halves = dict.fromkeys(range(0, 60, 5), 0.5) | dict.fromkeys(range(60, 120, 5), 1)
    assert chart("restarted") == halves
    assert gpu_minutes() == (30 + 60, 2 * 120)


def test_a_gap_between_collections_is_filled_in():
    for at in 12, 14, 121:
        collected(gpu_job("idle"), at=at)
    assert latest_use() == {"idle": (0, True)}
    assert gpu_minutes() == (0.9 * 30, 120)


def test_stored_pods_go_before_names():
    owner, namesake = gpu_job("owner"), gpu_job("twice")
    pods = pod("any-name", "n1", 1, workload=owner), pod("twice-bcdfg", "n1", 1)
    collected(owner, namesake, node("n1"), *pods, pod("dns", "n1", namespace="kube-system"))
    assert latest_use() == {"owner": (0.7, False)}


def test_another_vendor_needs_only_a_query(settings):
    settings.PROMETHEUS_QUERY = "gpu_gfx_activity{$selector} / 100"
    assert collected(gpu_job("amd", 2, "amd.com/gpu")) == ""
    assert latest_use() == {"amd": (0.4, False)}
    assert gpu_minutes("amd.com/gpu") == (96, 240)


def test_a_bad_query_is_named_as_the_cause(settings):
    settings.PROMETHEUS_QUERY = "gpu_gfx_activity /"
    assert "status 400. Check QUEUEDECK_PROMETHEUS_QUERY" in collected(gpu_job("amd"))


@pytest.mark.parametrize(
    ("name", "selector", "nodes", "expected"),
    [
        ("prod", '{cluster="east"}', [], 0.2),
        ("west", '{cluster=~"$cluster|none"}', [], 0.6),
        ("west", "", [], 0.6),
        ("prod", "", [node("e1")], 0.2),
        ("prod", "", [], None),
    ],
)
def test_a_cluster_gets_only_its_own_series(settings, name, selector, nodes, expected):
    settings.PROMETHEUS_SELECTOR = {"": selector}
    error = collected(gpu_job("nb", admitted=FLEET), *nodes, at=FLEET + 11, cluster=name)
    assert latest_use() == ({"nb": (expected, False)} if expected else {})
    assert expected or "QUEUEDECK_PROMETHEUS_SELECTOR" in error


def test_namesakes_in_two_clusters_with_one_url_are_unknown():
    load(*gpu_queues(), gpu_job("twice"), at=minute(121), cluster="lab")
    assert "several clusters" in collected(gpu_job("twice"), gpu_job("exported"))
    assert latest_use() == {"exported": (0.3, False)}


def test_a_series_without_a_node_goes_to_the_only_cluster_that_could_have_its_pod():
    load(*gpu_queues(), gpu_job("twice"), node("n2"), at=minute(121), cluster="lab")
    collected(gpu_job("bare"), node("n1"))
    assert latest_use() == {"bare": (0, True)}


def test_doctor_counts_series_and_jobs():
    load(*gpu_queues(), gpu_job("plain", 2), gpu_job("no-exporter"), at=minute(121))
    text = "\n".join(check.text for check in check_prometheus(Cluster.objects.get()))
    assert f"comes from {ENGINE_ACTIVE} and {GPU_UTIL}" in text
    assert "named in exported_pod and pod. Series without pod labels: 1 of" in text
    assert "with a series for every GPU: 1 of 2." in text


def test_load_and_serve_collect_by_themselves(tmp_path, prometheus_url):
    def idle_jobs():
        return installed.query("SELECT COUNT(*) FROM dashboard_gpuuse WHERE is_idle")[0][0]

    objects = [*gpu_queues(), gpu_job("idle")]
    installed = Installation(tmp_path, QUEUEDECK_PROMETHEUS_URL=f"east={prometheus_url}")
    installed.load(objects, "--cluster", "east", "--at", stamp(121))
    installed.load(objects, "--cluster", "west", "--at", stamp(121))
    assert idle_jobs() == 1
    installed.environment["QUEUEDECK_PROMETHEUS_URL"] = f"west={prometheus_url}"
    installed.environment["KUBECONFIG"] = str(tmp_path / "none")
    with installed.serving():
        until(lambda: idle_jobs() == 2)
