"""Checks a cluster's Prometheus: whether we reach it, and which running jobs it has GPU use of."""

from collections.abc import Iterator, Sequence

from django.conf import settings

from dashboard.collect.gpu_use import exporters
from dashboard.collect.gpu_use.attribution import PodAttribution, read_gpu_runs
from dashboard.collect.gpu_use.collecting import BUDGET_SECONDS
from dashboard.collect.gpu_use.exporters import ENGINE_ACTIVE, GPU_UTIL, GpuSeries
from dashboard.collect.gpu_use.prometheus import Prometheus, PrometheusError
from dashboard.collect.gpu_use.shared_servers import AMBIGUOUS, OwnSeries
from dashboard.database import clock
from dashboard.doctor.checks import Check, limited, ok
from dashboard.domain.gpu_use import STEP_SECONDS, is_complete, measure
from dashboard.domain.history.series import to_epoch
from dashboard.domain.quantity import join_all
from dashboard.models import Cluster


def check_prometheus(cluster: Cluster) -> list[Check]:
    """Check the Prometheus of a cluster, which need not be stored yet. Polls do without it."""
    checks: list[Check] = []
    try:
        with Prometheus(cluster, BUDGET_SECONDS) as prometheus:
            checks.extend(_check_server(cluster, prometheus))
    except PrometheusError as error:
        checks.append(limited(f"GPU use is unknown. {error}"))
    return checks


def _check_server(cluster: Cluster, prometheus: Prometheus) -> Iterator[Check]:
    now = to_epoch(cluster.polled_at if cluster.is_dump and cluster.polled_at else clock.now())
    answer = prometheus.query(exporters.utilization_query(cluster), now)
    found = exporters.read_series(answer, [now])
    tls = "over verified TLS" if prometheus.origin.startswith("https:") else "without TLS"
    token = ", and takes the token" if cluster.setting(settings.PROMETHEUS_TOKEN_FILE) else ""
    yield ok(f"Prometheus at {prometheus.origin} answers {tls}{token}.")
    if prometheus.warning:
        yield limited(f"Prometheus warns: {prometheus.warning}")
    if not found:
        source = f"{ENGINE_ACTIVE} or {GPU_UTIL}"
        advice = "Check that it scrapes NVIDIA's exporter, or set QUEUEDECK_PROMETHEUS_QUERY."
        if settings.PROMETHEUS_QUERY:
            source, advice = "QUEUEDECK_PROMETHEUS_QUERY", "Check that query."
        selector = exporters.selector_of(cluster)
        matching = f" that match {{{selector}}}" if selector else ""
        yield limited(f"Prometheus has no recent series of {source}{matching}. {advice}")
        return
    yield ok(f"GPU use comes from {_metrics(cluster, prometheus, now)}.")
    yield from _check_labels(found)
    if cluster.polled_at:
        yield from _check_jobs(cluster, found, now)


def _metrics(cluster: Cluster, prometheus: Prometheus, now: int) -> str:
    if settings.PROMETHEUS_QUERY:
        return "QUEUEDECK_PROMETHEUS_QUERY"
    selector = exporters.selector_of(cluster)
    metrics = ENGINE_ACTIVE, GPU_UTIL
    present = [name for name in metrics if prometheus.query(f"count({name}{{{selector}}})", now)]
    return join_all(present or metrics)


def _check_labels(found: Sequence[GpuSeries]) -> Iterator[Check]:
    of_pods = [series for series in found if series.pod]
    without = f"Series without pod labels: {len(found) - len(of_pods)} of {len(found)}."
    if not of_pods:
        advice = "If pods hold these GPUs, check the exporter's DCGM_EXPORTER_KUBERNETES."
        yield limited(f"{without} {advice}")
        return
    layouts = {"exported_pod" if series.is_exported else "pod" for series in of_pods}
    yield ok(
        f"Pods are named in {join_all(sorted(layouts))}. {without} Unallocated GPUs have none."
    )
    if invalid := sum(not any(sample.is_valid for sample in series.samples) for series in of_pods):
        yield limited(f"Series whose values are not from 0 to 1, and so are ignored: {invalid}.")


def _check_jobs(cluster: Cluster, found: Sequence[GpuSeries], now: int) -> Iterator[Check]:
    own = OwnSeries(cluster, now - STEP_SECONDS, now)
    samples = own.samples_among(found)
    if own.has_doubts:
        yield limited(AMBIGUOUS)
    runs = read_gpu_runs(cluster, now - STEP_SECONDS, now)
    by_run = PodAttribution(cluster, runs).divide(samples, now)
    held = {run: run.held(now) for run in runs if run.end > now and not run.lacks_pods}
    measured = sum(
        is_complete(measure(by_run.get(run, ()), gpus, by_coverage=False), gpus)
        for run, gpus in held.items()
    )
    text = f"Running GPU jobs with a series for every GPU: {measured} of {len(held)}."
    if measured == len(held):
        yield ok(text)
    else:
        advice = "Their pods may be starting, share a GPU, or be on a node without an exporter."
        yield limited(f"{text} The others' use is unknown. {advice}")
