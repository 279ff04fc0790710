"""Works out the pods of a SparkApplication, from its fields, its `sparkConf` and their defaults."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import convert, field, to_builtins

from dashboard.kube.kinds import Name
from dashboard.schedulers.manifests.templates import (
    CheckedTemplate,
    JobPods,
    ManifestMetadata,
    PodSetTemplate,
    parse_request,
)
from dashboard.schedulers.wire import Count, Quantity, Wire

GROUP = "sparkoperator.k8s.io"
_MIB = 2**20
_JAVA_SIZE = re.compile(r"([0-9]{1,18})(b|[kmgtp]b?)?")
_MIN_OVERHEAD_MIB = 384
_ROLES = ("driver", "executor")
_SPARK_CONTAINERS = ("spark-kubernetes-driver", "spark-kubernetes-executor")


class _Gpu(Wire, frozen=True):
    name: Name = ""
    quantity: Count = 0


class _TemplateResources(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class _TemplateContainer(Wire, frozen=True):
    name: Name = ""
    resources: _TemplateResources = _TemplateResources()


class _SharedPodFields(Wire, frozen=True):
    """Holds the fields that both a role and its `template.spec` have."""

    init_containers: tuple[Any, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: dict[str, Any] = {}
    tolerations: tuple[Any, ...] = ()
    priority_class_name: Name = ""
    scheduler_name: Name = ""


class _RolePodSpec(_SharedPodFields, frozen=True):
    containers: tuple[_TemplateContainer, ...] = ()
    runtime_class_name: Name = ""


class _RoleTemplate(Wire, frozen=True):
    metadata: ManifestMetadata = ManifestMetadata()
    spec: _RolePodSpec = _RolePodSpec()


class _RoleSpec(_SharedPodFields, frozen=True):
    template: _RoleTemplate = _RoleTemplate()
    instances: Count | None = None
    cores: Count | None = None
    core_request: Quantity | None = None
    core_limit: Quantity | None = None
    memory: Quantity | None = None
    memory_overhead: Quantity | None = None
    memory_limit: Quantity | None = None
    gpu: _Gpu = _Gpu()
    sidecars: tuple[Any, ...] = ()
    labels: dict[str, Name] = {}
    annotations: dict[str, Any] = {}


class _DynamicAllocation(Wire, frozen=True):
    enabled: bool = False
    initial_executors: Count | None = None
    min_executors: Count | None = None


class _ApplicationSpec(Wire, frozen=True):
    driver: _RoleSpec
    executor: _RoleSpec
    language: str = field(default="Scala", name="type")
    mode: str = "cluster"
    spark_conf: dict[str, Quantity | bool] = {}
    memory_overhead_factor: Quantity | None = None
    node_selector: dict[str, str] = {}
    dynamic_allocation: _DynamicAllocation = _DynamicAllocation()

    def setting(self, own_field: object, key: str, default: str = "") -> str:
        """Return a field's value, which outranks the same property in `sparkConf`."""
        value = self.spark_conf.get(f"spark.{key}", default) if own_field is None else own_field
        return str(value).strip()

    def is_on(self, key: str) -> bool:
        return self.setting(None, key).lower() == "true"


class _SparkResources(NamedTuple):
    requests: dict[str, Quantity]
    limits: dict[str, Quantity]


def pods_of(spec: Mapping[str, Any]) -> JobPods:
    """Return the pods as Spark makes them."""
    application = convert(spec, _ApplicationSpec)
    is_dynamic = application.dynamic_allocation.enabled
    is_dynamic |= application.is_on("dynamicAllocation.enabled")
    sizes = int(application.mode != "client"), _initial_executors(application, is_dynamic)
    templates = []
    for role, size in zip(_ROLES, sizes, strict=True):
        pod: _RoleSpec = getattr(application, role)
        memory = _memory_mib(application, role) * _MIB
        cores = application.setting(pod.cores, f"{role}.cores", "1")
        cpu = application.setting(pod.core_request, f"kubernetes.{role}.request.cores", cores)
        resources = _SparkResources({"cpu": cpu, "memory": memory}, {"memory": memory})
        template = _template(pod, resources, application.node_selector)
        templates.append(PodSetTemplate(role, size, template))
    assumptions = []
    if application.driver.memory_overhead is None or application.executor.memory_overhead is None:
        assumptions.append("Spark adds its memory overhead to each pod, which is at least 384Mi.")
    if is_dynamic:
        assumptions.append("It is judged with its first executors. Spark may add more.")
    return JobPods(templates, assumptions=assumptions)


def pods_from_fields(spec: Mapping[str, Any]) -> JobPods:
    """Return the pods with only the resources that fields name outright: no `cores` or overhead."""
    application = convert(spec, _ApplicationSpec)
    executors = application.executor.instances
    if executors is None:  # The operator's webhook fills in the defaults that `sparkConf` lacks.
        executors = int("spark.executor.instances" not in application.spark_conf)
    templates = []
    for role, size in zip(_ROLES, (1, executors), strict=True):
        pod: _RoleSpec = getattr(application, role)
        requests: dict[str, Quantity] = {}
        if pod.core_request is not None:
            requests["cpu"] = pod.core_request
        if pod.memory is not None or f"spark.{role}.memory" not in application.spark_conf:
            requests["memory"] = _in_bytes(pod.memory or "1g", 1)
        templates.append(
            PodSetTemplate(role, size, _template(pod, _SparkResources(requests, {}), {}))
        )
    assumption = "This Kueue counts neither Spark's `cores` nor its memory overhead as quota."
    return JobPods(templates, assumptions=[assumption])


def without_template_specs(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Return a valid spec with only the metadata of each role's `template`."""
    trimmed = dict(spec)
    for role in _ROLES:
        if template := spec[role].get("template"):
            kept = {key: value for key, value in template.items() if key != "spec"}
            trimmed[role] = spec[role] | {"template": kept}
    return trimmed


def foreign_memory_size(spec: Mapping[str, Any]) -> str:
    """Return a memory size that is not in Java's units, such as 512Mi, or an empty string."""
    application = convert(spec, _ApplicationSpec)
    roles = application.driver, application.executor
    sizes = (str(size) for pod in roles for size in (pod.memory, pod.memory_overhead) if size)
    return next((size for size in sizes if not _JAVA_SIZE.fullmatch(size.strip().lower())), "")


def _template(
    pod: _RoleSpec, resources: _SparkResources, selector: dict[str, str]
) -> CheckedTemplate:
    """Build a role's pod template. Its fields outrank what its own `template` has."""
    base, others = pod.template.spec, list(pod.template.spec.containers)
    named = (index for index, other in enumerate(others) if other.name in _SPARK_CONTAINERS)
    given = others.pop(next(named, 0)).resources if others else _TemplateResources()
    requests, limits = given.requests | resources.requests, given.limits | resources.limits
    if pod.core_limit is not None:
        limits["cpu"] = pod.core_limit
    if pod.memory_limit is not None:
        limits["memory"] = _in_bytes(pod.memory_limit, 1)
    if pod.gpu.name and pod.gpu.quantity:
        limits[pod.gpu.name] = pod.gpu.quantity
    spark = {"name": "spark", "resources": {"requests": requests, "limits": limits}}
    spec = {
        "containers": [spark, *to_builtins(others), *pod.sidecars],
        "initContainers": base.init_containers + pod.init_containers,
        "nodeSelector": base.node_selector | selector | pod.node_selector,
        "affinity": pod.affinity or base.affinity,
        "tolerations": base.tolerations + pod.tolerations,
        "priorityClassName": pod.priority_class_name or base.priority_class_name,
        "schedulerName": pod.scheduler_name or base.scheduler_name,
        "runtimeClassName": base.runtime_class_name,
    }
    metadata = {
        "labels": (pod.template.metadata.labels or {}) | pod.labels,
        "annotations": (pod.template.metadata.annotations or {}) | pod.annotations,
    }
    return convert({"metadata": metadata, "spec": spec}, CheckedTemplate)


def _initial_executors(application: _ApplicationSpec, is_dynamic: bool) -> int:
    default = "0" if is_dynamic else "1"
    counts = [application.setting(application.executor.instances, "executor.instances", default)]
    if is_dynamic:
        given = application.dynamic_allocation
        own = given if given.enabled else _DynamicAllocation()
        counts += (
            application.setting(own.initial_executors, "dynamicAllocation.initialExecutors", "0"),
            application.setting(own.min_executors, "dynamicAllocation.minExecutors", "0"),
        )
    if invalid := [count for count in counts if not re.fullmatch(r"[0-9]{1,9}", count)]:
        raise ValueError(f"{invalid[0][:40]!r} is no number of executors.")
    return max(map(int, counts))


def _memory_mib(application: _ApplicationSpec, role: str) -> int:
    """Return the heap with its overhead and, for an executor, with the memory outside the JVM."""
    pod: _RoleSpec = getattr(application, role)
    heap = _in_bytes(application.setting(pod.memory, f"{role}.memory", "1g"), _MIB) // _MIB
    if overhead := application.setting(pod.memory_overhead, f"{role}.memoryOverhead"):
        total = heap + _in_bytes(overhead, _MIB) // _MIB
    else:
        total = heap + max(int(_overhead_factor(application, role) * heap), _MIN_OVERHEAD_MIB)
    if role == "executor" and application.language == "Python":
        total += _in_bytes(application.setting(None, "executor.pyspark.memory", "0"), _MIB) // _MIB
    if role == "executor" and application.is_on("memory.offHeap.enabled"):
        total += _in_bytes(application.setting(None, "memory.offHeap.size", "0"), 1) // _MIB
    return total


def _overhead_factor(application: _ApplicationSpec, role: str) -> float:
    factor = (
        application.setting(None, f"{role}.memoryOverheadFactor")
        or application.setting(None, "kubernetes.memoryOverheadFactor")
        or str(application.memory_overhead_factor or "")
        or ("0.4" if application.language in ("Python", "R") else "0.1")
    )
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?|\.[0-9]+", factor):
        raise ValueError(f"{factor[:40]!r} is no memory overhead factor, such as 0.1.")
    return float(factor)


def _in_bytes(size: Quantity, default_unit: int) -> int:
    """Read a size as Java writes it, where 512m is 512Mi, or else as Kubernetes does."""
    if not (match := _JAVA_SIZE.fullmatch(str(size).strip().lower())):
        return int(parse_request("memory", size))
    return int(match[1]) * (1 << 10 * "bkmgtp".index(match[2][0]) if match[2] else default_unit)
