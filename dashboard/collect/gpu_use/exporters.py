"""Knows the metrics and labels of GPU exporters: builds the query, and reads its series."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from math import ceil
from typing import NamedTuple

from django.conf import settings

from dashboard.collect.gpu_use.prometheus import PrometheusError, PrometheusSeries
from dashboard.domain.gpu_use import MAX_IDLE_UTILIZATION, STEP_SECONDS, GpuSample
from dashboard.models import Cluster

ENGINE_ACTIVE, GPU_UTIL = "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_GPU_UTIL"

# Prometheus prefixes "exported_" to a label that the scrape's target has too. NVIDIA's exporter
# once wrote `pod_name` and `pod_namespace`, and still has an option for that.
_POD_LABELS = "exported_pod", "pod_name", "pod"
_NAMESPACE_LABELS = "exported_namespace", "pod_namespace", "namespace"
_NODE_LABELS = "Hostname", "hostname", "node"
_SERIAL_LABELS = "UUID", "gpu_uuid", "serial_number"
_INDEX_LABELS = "gpu", "device", "gpu_id", "GPU_I_ID", "gpu_partition_id"
_SCRAPE_LABELS = "job", "instance", "endpoint", "service", "prometheus", "prometheus_replica"
_PLACE_LABELS = *_POD_LABELS, *_NAMESPACE_LABELS, *_NODE_LABELS, "cluster"
_NVIDIA_LABELS = ",".join((*_PLACE_LABELS, "UUID", "gpu", "device", "GPU_I_ID", "GPU_I_PROFILE"))
_EXPORTER_NAMES = "dcgm-exporter", "metrics-exporter"
STATISTIC = "queuedeck_statistic"
# Before Prometheus 3 a range includes its start, and so would share a sample with the step before.
_STEP = f"{STEP_SECONDS * 1000 - 1}ms"
_MAX_SCRAPE_INTERVAL = "150s"  # A minute counts as measured if a sample is no older than this.


def selector_of(cluster: Cluster) -> str:
    """Return the label matchers that select the cluster's series, without their braces."""
    matchers = cluster.setting(settings.PROMETHEUS_SELECTOR)[1:-1].strip(" ,")
    return matchers.replace("$cluster", json.dumps(cluster.name, ensure_ascii=False)[1:-1])


def utilization_query(cluster: Cluster) -> str:
    """Build the query for each GPU's mean, peak and coverage in the step before a moment."""
    selector = selector_of(cluster)
    statistics = _own_statistics(selector) if settings.PROMETHEUS_QUERY else _nvidia(selector)
    return " or ".join(
        f'label_replace({expression},"{STATISTIC}","{name}","","")'
        for name, expression in zip(("mean", "peak", "coverage"), statistics, strict=True)
    )


def newest_sample_query(cluster: Cluster) -> str:
    """Build the query for the Unix time of the newest sample of the last five minutes."""
    selector = selector_of(cluster)
    expressions = [f"{metric}{{{selector}}}" for metric in (ENGINE_ACTIVE, GPU_UTIL)]
    if settings.PROMETHEUS_QUERY:
        expressions = [_own_query(selector)]
    return f"max({' or '.join(f'timestamp({expression})' for expression in expressions)})"


def read_newest_time(answer: Iterable[PrometheusSeries], at: int) -> int:
    """Return the time that this query gave for the Unix time `at`, or `at` if it gave none."""
    values = (value for series in answer for _, value in _points(series, [at]))
    return ceil(max((value for value in values if at - STEP_SECONDS <= value <= at), default=at))


def _nvidia(selector: str) -> tuple[str, str, str]:
    """Prefer the graphics engine's activity, unless that is zero and GPU_UTIL is not.

    DCGM's profiling can fail and then report 0 for a busy GPU. On MIG, GPU_UTIL is always 0."""
    engine = f"{ENGINE_ACTIVE}{{{selector}}}"
    util = f'{GPU_UTIL}{{GPU_I_ID="",GPU_I_PROFILE="",{selector}}}'
    each_gpu = f"max by({_NVIDIA_LABELS})"
    # DCGM writes a huge number for a blank value.
    engine_mean = f"{each_gpu}(avg_over_time({engine}[{_STEP}])<=1)"
    util_mean = f"{each_gpu}(avg_over_time({util}[{_STEP}])/100<=1)"
    engine_peak = f'label_replace(max_over_time({engine}[{_STEP}])<=1,"metric","engine","","")'
    counts = (f"count_over_time({metric}[{_MAX_SCRAPE_INTERVAL}])" for metric in (engine, util))
    return (
        f"{engine_mean}>{MAX_IDLE_UTILIZATION} or {util_mean} or {engine_mean}",
        f"{each_gpu}({engine_peak} or max_over_time({util}[{_STEP}])/100<=1)",
        _coverage(f"{each_gpu}({' or '.join(counts)})"),
    )


def _own_query(selector: str) -> str:
    if selector and "$selector" not in settings.PROMETHEUS_QUERY:
        problem = "QUEUEDECK_PROMETHEUS_QUERY would ignore QUEUEDECK_PROMETHEUS_SELECTOR."
        raise PrometheusError(f"{problem} Write {{$selector}} after each metric's name.")
    # The new line ends a comment in the query.
    return settings.PROMETHEUS_QUERY.replace("$selector", selector) + "\n"


def _own_statistics(selector: str) -> tuple[str, str, str]:
    query = _own_query(selector)
    samples = f"({query})[{_STEP}:15s]"
    return f"avg_over_time({samples})", f"max_over_time({samples})", _coverage(query)


def _coverage(expression: str) -> str:
    return f"count_over_time(({expression})[{_STEP}:1m])/{STEP_SECONDS // 60}"


class GpuSeries(NamedTuple):
    """Describes the series of one GPU or MIG device. Its pod is empty if it names none."""

    namespace: str
    pod: str
    node: str
    cluster: str
    is_exported: bool  # Its pod is in `exported_pod`.
    samples: list[GpuSample]


def read_series(answer: Iterable[PrometheusSeries], times: Container[int]) -> list[GpuSeries]:
    """Join the statistics of each GPU. Points at other times than those asked for are dropped."""
    by_labels: defaultdict[frozenset[tuple[str, str]], dict[str, dict[int, float]]]
    by_labels = defaultdict(dict)
    for series in answer:
        if statistic := series.metric.pop(STATISTIC, ""):
            by_labels[frozenset(series.metric.items())][statistic] = dict(_points(series, times))
    return [_joined(dict(labels), statistics) for labels, statistics in by_labels.items()]


def _points(series: PrometheusSeries, times: Container[int]) -> Iterator[tuple[int, float]]:
    for at, text in series.points:
        with suppress(ValueError):
            if round(at) in times:
                yield round(at), float(text)


def _joined(labels: dict[str, str], statistics: Mapping[str, Mapping[int, float]]) -> GpuSeries:
    namespace, pod = _first(labels, _NAMESPACE_LABELS), _first(labels, _POD_LABELS)
    is_exported = "exported_pod" in labels
    # A GPU that no pod has is left with the labels of the scrape's target.
    if not namespace or (not is_exported and any(name in pod for name in _EXPORTER_NAMES)):
        pod = ""
    node, cluster = _first(labels, _NODE_LABELS), labels.get("cluster", "")
    make_sample = partial(
        GpuSample,
        namespace,
        pod,
        _device(labels, f"{namespace}/{pod}"),
        mig_profile=labels.get("GPU_I_PROFILE", ""),
        node=node,
        is_of_whole_pod=labels.keys() <= {*_PLACE_LABELS, *_SCRAPE_LABELS},
    )
    peaks, coverages = statistics.get("peak", {}), statistics.get("coverage", {})
    samples = [
        make_sample(at, mean, peaks[at], coverages.get(at, 0))
        for at, mean in statistics.get("mean", {}).items()
        if pod and at in peaks
    ]
    return GpuSeries(namespace, pod, node, cluster, is_exported, samples)


def _device(labels: Mapping[str, str], pod: str) -> str:
    """Name a device, in the same way whichever scrape has found it."""
    serial, indexes = _first(labels, _SERIAL_LABELS), [labels.get(name) for name in _INDEX_LABELS]
    if serial or any(indexes):
        return f"{serial or pod} {indexes}"
    return str(sorted(label for label in labels.items() if label[0] not in _SCRAPE_LABELS))


def _first(labels: Mapping[str, str], names: Iterable[str]) -> str:
    return next(filter(None, map(labels.get, names)), "")
