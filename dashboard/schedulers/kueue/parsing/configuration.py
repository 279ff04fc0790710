"""Parses Kueue's Configuration, from its ConfigMap and from the other forms that files give it."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, json
from msgspec.structs import replace

from dashboard.domain.records import SupportRecord
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.kube.kinds import Name
from dashboard.schedulers.kueue.configuration import Configuration, Transformation
from dashboard.schedulers.wire import (
    LabelSelector,
    Metadata,
    Quantity,
    Wire,
    parse_amounts,
    without_nulls,
)

# This holds a Configuration, or the end of a sentence that says why it cannot be read.
ConfigurationOrFault = Configuration | str

MAX_CHARACTERS = 2**20  # Kubernetes stores no larger ConfigMap.
_GROUP = "config.kueue.x-k8s.io"
_VERSIONS = ("v1beta2", "v1beta1")
_KEY = "controller_manager_config.yaml"
_DURATION = re.compile(r"(?:(\d{1,6})h)?(?:(\d{1,7})m)?(?:(\d{1,9})s)?", re.ASCII)
_OPERATOR_GROUPS = ("kueue.openshift.io/", "operator.openshift.io/")
# The OpenShift operator has names of its own for the integrations. The others are in lower case.
_OPERATOR_FRAMEWORKS = {
    "BatchJob": "batch/job",
    "JobSet": "jobset.x-k8s.io/jobset",
    "AppWrapper": "workload.codeflare.dev/appwrapper",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/leaderworkerset",
    "TrainJob": "trainer.kubeflow.org/trainjob",
    "SparkApplication": "sparkoperator.k8s.io/sparkapplication",
    **{kind: f"ray.io/{kind.lower()}" for kind in ("RayJob", "RayCluster", "RayService")},
    **{
        kind: f"kubeflow.org/{kind.lower()}"
        for kind in ("MPIJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob")
    },
}
_Weight = Annotated[float, Meta(ge=0, le=1e300)]


class _Transformation(Wire, frozen=True):
    input: Name
    strategy: Literal["Retain", "Replace", ""] = ""
    multiply_by: Name = ""
    outputs: dict[Name, Quantity] = {}


class _DeviceClassMapping(Wire, frozen=True):
    name: Name
    device_class_names: tuple[Name, ...] = ()
    sources: tuple[Any, ...] = ()


class _Resources(Wire, frozen=True):
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: tuple[Name, ...] = ()
    transformations: tuple[_Transformation, ...] = ()
    device_class_mappings: tuple[_DeviceClassMapping, ...] = ()


class _FairSharing(Wire, frozen=True):
    enable: bool | None = None
    preemption_strategies: tuple[
        Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"], ...
    ] = ()


class _AdmissionFairSharing(Wire, frozen=True):
    resource_weights: dict[Name, _Weight] = {}


class _RequeuingStrategy(Wire, frozen=True):
    timestamp: Literal["Creation", "Eviction"] = "Eviction"


class _WaitForPodsReady(Wire, frozen=True):
    enable: bool | None = None
    block_admission: bool | None = None
    requeuing_strategy: _RequeuingStrategy = _RequeuingStrategy()
    timeout: Any = None
    recovery_timeout: Any = None


class _Integrations(Wire, frozen=True):
    frameworks: tuple[Name, ...] = ()
    external_frameworks: tuple[Any, ...] = ()  # The OpenShift operator has mappings here.


class _MultiKueue(Wire, frozen=True):
    origin: Name = ""


class _Configuration(Wire, frozen=True):
    managed_jobs_namespace_selector: LabelSelector | None = None
    resources: _Resources = _Resources()
    fair_sharing: _FairSharing | None = None
    admission_fair_sharing: _AdmissionFairSharing | None = None
    wait_for_pods_ready: _WaitForPodsReady | None = None
    feature_gates: dict[Name, bool] = {}
    integrations: _Integrations = _Integrations()
    manage_jobs_without_queue_name: bool = False
    multi_kueue: _MultiKueue = _MultiKueue()


class _ConfigMap(Wire, frozen=True):
    metadata: Metadata
    data: Any = None


def parse_config_map(raw: bytes | Raw) -> SupportRecord:
    """Keep what is used of the Configuration, or else a `fault`. Nothing else of it is stored."""
    config_map = json.decode(raw, type=_ConfigMap)
    name, found = config_map.metadata.namespaced_name, _in_config_map(config_map.data)
    if isinstance(found, Configuration):
        text = json.encode(found, order="deterministic").decode()
        return SupportRecord(name, {"configuration": text})
    return SupportRecord(name, {"fault": found} if found else {})


def configurations_in(manifest: Any) -> list[ConfigurationOrFault]:
    """Return the configuration that a manifest holds, in any of the forms that files have."""
    found: ConfigurationOrFault | None = None
    match manifest:
        case {"kind": "ConfigMap", "data": data}:
            found = _in_config_map(data)
        case {"kind": "Kueue", "apiVersion": str(api), "spec": {"config": dict(config)}}:
            if api.startswith(_OPERATOR_GROUPS):
                found = _from_operator(config)
        case dict() if _is_configuration(manifest):
            found = _from_document(manifest)
        case dict():
            return list(_in_helm_values(manifest))
    return [found] if found else []


def _is_configuration(document: Any) -> bool:
    match document:
        case {"kind": "Configuration", "apiVersion": str(api)}:
            return api.startswith(f"{_GROUP}/")
    return False


def _in_config_map(data: Any) -> ConfigurationOrFault | None:
    """Return None if nothing in the data is Kueue's. Other controllers use the same key."""
    texts = {
        key: text
        for key, text in (data.items() if isinstance(data, dict) else ())
        if isinstance(text, str) and _GROUP in text
    }
    if _KEY in texts:
        return _from_text(texts[_KEY]) or f"has no Configuration under the key {_KEY}"
    # Under another key, a text may merely mention the API group, as a script or a README does.
    found = [result for result in map(_from_text, texts.values()) if result]
    readable = [result for result in found if isinstance(result, Configuration)]
    if any(other != readable[0] for other in readable):
        return "has several Configurations that differ"
    return readable[0] if readable else None


def _from_text(text: str) -> ConfigurationOrFault | None:
    if len(text) > MAX_CHARACTERS:
        return "is larger than the limit of 1 MiB"
    try:
        document = next((parsed.content for parsed in parse_documents(text, is_json=False)), None)
    except DumpError as error:
        # The parser's own message could quote the text, which may hold credentials.
        return f"is not valid YAML at line {error.line}" if error.line else "is not valid YAML"
    return _from_document(document) if document and _is_configuration(document) else None


def _from_document(document: Mapping[str, Any]) -> ConfigurationOrFault:
    version = document["apiVersion"].rpartition("/")[2]
    if version not in _VERSIONS:
        return f"has a Configuration in another version than {' and '.join(_VERSIONS)}"
    try:
        written = msgspec.convert(without_nulls(document), _Configuration)
        return _with_defaults(written, is_v1beta1=version == "v1beta1")
    except msgspec.ValidationError as error:
        field = str(error).rpartition("`$.")[2].rstrip("`")
        return f"has a value that Kueue does not accept in {field}"
    except (ValueError, ArithmeticError):
        return "has an output in resources.transformations that is no quantity"


def _frameworks(integrations: _Integrations) -> tuple[str, ...]:
    """Name the external frameworks, which are written KIND.VERSION.GROUP, as the others are."""
    parts = (str(name).lower().split(".", 2) for name in integrations.external_frameworks)
    external = (f"{name[2]}/{name[0]}" for name in parts if len(name) == 3)
    return *(integrations.frameworks or ("batch/job",)), *external


def _with_defaults(written: _Configuration, *, is_v1beta1: bool) -> Configuration:
    def is_on(section: _FairSharing | _WaitForPodsReady | None) -> bool:
        """Tell whether a section counts. From v1beta2, its key alone switches it on."""
        if section is None:
            return False
        return not is_v1beta1 if section.enable is None else section.enable

    resources, fair_sharing = written.resources, written.fair_sharing
    configuration = Configuration(
        excluded_prefixes=resources.exclude_resource_prefixes,
        transformations={
            rule.input: Transformation(
                parse_amounts(rule.outputs), rule.strategy == "Replace", rule.multiply_by
            )
            for rule in resources.transformations
        },
        ignores_undeclared=resources.quota_check_strategy == "IgnoreUndeclared",
        device_resources={
            device_class: mapping.name
            for mapping in resources.device_class_mappings
            for device_class in mapping.device_class_names
        },
        measured_device_classes=tuple(
            device_class
            for mapping in resources.device_class_mappings
            if mapping.sources
            for device_class in mapping.device_class_names
        ),
        feature_gates=written.feature_gates,
        frameworks=_frameworks(written.integrations),
        manages_jobs_without_queue_name=written.manage_jobs_without_queue_name,
        multikueue_origin=written.multi_kueue.origin or Configuration().multikueue_origin,
    )
    if selector := written.managed_jobs_namespace_selector:
        configuration = replace(configuration, managed_namespaces=selector.requirements)
    if fair_sharing and is_on(fair_sharing):
        strategies = fair_sharing.preemption_strategies
        configuration = replace(configuration, shares_fairly=True, preemption_strategies=strategies)
    if written.admission_fair_sharing:
        weights = written.admission_fair_sharing.resource_weights
        configuration = replace(configuration, resource_weights=weights)
    if (waiting := written.wait_for_pods_ready) and is_on(waiting):
        blocks = is_v1beta1 if waiting.block_admission is None else waiting.block_admission
        keeps_place = waiting.requeuing_strategy.timestamp == "Creation"
        configuration = replace(
            configuration, blocks_admission=blocks, requeues_by_creation=keeps_place
        )
        if blocks:  # The other defaults differ between releases, and so stay unknown.
            timeout = "5m" if is_v1beta1 and waiting.timeout is None else waiting.timeout
            configuration = replace(
                configuration,
                pods_ready_timeout_seconds=_seconds_in(timeout),
                recovery_timeout_seconds=_seconds_in(waiting.recovery_timeout),
            )
    return configuration


def _seconds_in(duration: object) -> int | None:
    """Read a duration such as `1h30m`. Return None for 0, and for Go's rarer forms."""
    if not (parts := _DURATION.fullmatch(str(duration))):
        return None
    hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return 3600 * hours + 60 * minutes + seconds or None


def _in_helm_values(values: Mapping[str, Any]) -> Iterator[ConfigurationOrFault]:
    """Find the chart's values, also under a parent chart, a HelmRelease or an Application."""
    match values:
        case {"managerConfig": {"controllerManagerConfigYaml": str(text)}}:
            found = _from_text(text) if _GROUP in text else None
            if isinstance(found, Configuration):
                yield replace(found, feature_gates=found.feature_gates | _helm_gates(values))
            elif found:
                yield found
        case _:
            for child in values.values():
                if isinstance(child, dict):
                    yield from _in_helm_values(child)


def _helm_gates(values: Mapping[str, Any]) -> dict[str, bool]:
    gates = {}
    match values:
        case {"controllerManager": {"featureGates": list(listed)}}:
            for gate in listed:
                match gate:
                    case {"name": str(name), "enabled": bool(enabled)}:
                        gates[name] = enabled
    return gates


class _OperatorRequeuing(Wire, frozen=True):
    time_reference: Literal["Creation", "Eviction", ""] = ""


class _OperatorByWorkload(Wire, frozen=True):
    admission: str = ""
    requeuing_strategy: _OperatorRequeuing = _OperatorRequeuing()


class _OperatorGangScheduling(Wire, frozen=True):
    policy: str = ""
    by_workload: _OperatorByWorkload = _OperatorByWorkload()


class _OperatorWeight(Wire, frozen=True):
    name: Name
    weight: _Weight


class _OperatorWeights(Wire, frozen=True):
    resource_weights: tuple[_OperatorWeight, ...] = ()


class _OperatorAdmissionFairSharing(Wire, frozen=True):
    configuration: str = ""
    custom: _OperatorWeights = _OperatorWeights()


class _OperatorConfig(Wire, frozen=True):
    integrations: _Integrations = _Integrations()
    workload_management: dict[str, Any] = {}
    gang_scheduling: _OperatorGangScheduling = _OperatorGangScheduling()
    preemption: dict[str, Any] = {}
    resources: _Resources = _Resources()
    admission_fair_sharing: _OperatorAdmissionFairSharing = _OperatorAdmissionFairSharing()


def _from_operator(config: Mapping[str, Any]) -> ConfigurationOrFault:
    """Return the Configuration that the OpenShift operator writes for its `Kueue` object."""
    try:
        # The operator takes weights as strings, so the conversion is not strict.
        given = msgspec.convert(without_nulls(config), _OperatorConfig, strict=False)
    except msgspec.ValidationError as error:
        field = str(error).rpartition("`$.")[2].rstrip("`")
        return f"has a value that the operator does not accept in spec.config.{field}"
    names = given.integrations.frameworks
    frameworks = tuple(_OPERATOR_FRAMEWORKS.get(name, name.lower()) for name in names)
    written = _Configuration(
        resources=_Resources(device_class_mappings=given.resources.device_class_mappings),
        integrations=_Integrations(frameworks),
        manage_jobs_without_queue_name=given.workload_management.get("labelPolicy") == "None",
    )
    if given.preemption.get("preemptionPolicy") == "FairSharing":
        written = replace(written, fair_sharing=_FairSharing())
    if given.gang_scheduling.policy == "ByWorkload":
        by_workload = given.gang_scheduling.by_workload
        requeuing = _RequeuingStrategy(by_workload.requeuing_strategy.time_reference or "Eviction")
        waiting = _WaitForPodsReady(True, by_workload.admission == "Sequential", requeuing)
        written = replace(written, wait_for_pods_ready=waiting)
    if (sharing := given.admission_fair_sharing).configuration:
        weights = {entry.name: entry.weight for entry in sharing.custom.resource_weights}
        written = replace(written, admission_fair_sharing=_AdmissionFairSharing(weights))
    return _with_defaults(written, is_v1beta1=False)
