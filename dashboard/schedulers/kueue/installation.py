"""Finds Kueue's own Deployment and ConfigMap, and works out from them how Kueue is set up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from msgspec import DecodeError, Raw, json
from msgspec.structs import replace

from dashboard.domain.quantity import join_few
from dashboard.domain.records import Setup, SupportRecord
from dashboard.kube.kinds import CONFIG_MAP, DEPLOYMENT, Kind, is_object_name
from dashboard.schedulers import deployments
from dashboard.schedulers.base import NAMED_OBJECT, GetObject, Option, Options
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.configuration import (
    CLASSIC,
    FAIR_SHARING,
    FEATURE_GATES,
    Configuration,
)
from dashboard.schedulers.kueue.parsing.configuration import ConfigurationOrFault
from dashboard.schedulers.kueue.parsing.multikueue import dispatch_setup
from dashboard.schedulers.wire import Metadata, Wire

DEPLOYMENT_NAME = deployments.deployment_option("kueue-system/kueue-controller-manager")
CONFIG_MAP_NAME = Option("configmap", "kueue-system/kueue-manager-config", *NAMED_OBJECT)

_OPENSHIFT_DEPLOYMENT = "openshift-kueue-operator/kueue-controller-manager"
_OPENSHIFT_CONFIG_MAP = "openshift-kueue-operator/kueue-manager-config"
# Every way of installing Kueue registers its visibility API, whose Service is beside the
# Deployment. Their names begin alike, with Helm's release if there is one.
_API_SERVICE = Kind("apiregistration.k8s.io", "APIService", "apiservices", ("v1",))
_API_SERVICE_NAMES = ("v1beta2.visibility.kueue.x-k8s.io", "v1beta1.visibility.kueue.x-k8s.io")
_DEPLOYMENT_SUFFIX, _CONFIG_MAP_SUFFIX = "-controller-manager", "-manager-config"
_SERVICE_SUFFIX = "-visibility-server"
_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")  # As Go reads a flag's value.
_VARIABLE = CONFIG_MAP_NAME.variable("kueue")


class _VolumeMount(Wire, frozen=True):
    name: str = ""
    mount_path: str = ""


class _Container(Wire, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    volume_mounts: tuple[_VolumeMount, ...] | None = None

    def values_of(self, flag: str) -> Iterator[str]:
        """Yield each value of a flag, which Go takes after one dash or two, and `=` or a space."""
        words = [*(self.command or ()), *(self.args or ())]
        for word, following in zip(words, [*words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in (f"-{flag}", f"--{flag}"):
                yield value if equals else following


class _Reference(Wire, frozen=True):
    name: str = ""


class _Volume(Wire, frozen=True):
    name: str = ""
    config_map: _Reference | None = None


class _PodSpec(Wire, frozen=True):
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] | None = None


class _Template(Wire, frozen=True):
    spec: _PodSpec = _PodSpec()


class _DeploymentSpec(Wire, frozen=True):
    template: _Template = _Template()


class _KueueDeployment(Wire, frozen=True):
    metadata: Metadata
    spec: _DeploymentSpec = _DeploymentSpec()


def parse_deployment(raw: bytes | Raw) -> SupportRecord:
    """Add the feature gates and the mounted ConfigMap to what is read of every scheduler's."""
    facts = dict(deployments.parse_deployment(raw, image="kueue", container="manager").facts)
    metadata = json.decode(raw, type=_Named).metadata
    pod = _PodSpec()
    with suppress(DecodeError):
        pod = json.decode(raw, type=_KueueDeployment).spec.template.spec
    managers = [container for container in pod.containers if _runs_kueue(container)]
    if managers:
        facts["runs_kueue"] = True
    managers += (container for container in pod.containers if container.name == "manager")
    if manager := next(iter(managers or pod.containers), None):
        if gates := _gates_in(manager):
            facts["feature_gates"] = gates
        if name := _mounted_config_map(manager, pod):
            facts["config_map"] = f"{metadata.namespace}/{name}"
    return SupportRecord(metadata.namespaced_name, facts)


class _Named(Wire, frozen=True):
    metadata: Metadata


def _runs_kueue(container: _Container) -> bool:
    """Recognise upstream's image, or a vendor's, such as `kueue-rhel9`, but not the operator's."""
    image = container.image.partition("@")[0].rpartition("/")[2].partition(":")[0]
    is_vendors = "kueue" in image and container.name == "manager" and "operator" not in image
    return image == "kueue" or (is_vendors and any(container.values_of("config")))


def _gates_in(manager: _Container) -> dict[str, bool]:
    gates = {}
    # The flag is a plain string, so only its last value counts.
    for setting in ["", *manager.values_of("feature-gates")][-1].split(","):
        name, _, value = (part.strip() for part in setting.partition("="))
        if name.isalnum() and value.lower() in (*_TRUE, *_FALSE):
            gates[name] = value.lower() in _TRUE
    return gates


def _mounted_config_map(manager: _Container, pod: _PodSpec) -> str | None:
    """Return the name of the ConfigMap that supplies the file which `--config` names."""
    paths = [PurePosixPath("/", path) for path in manager.values_of("config")]
    mounts = [
        mount
        for mount in manager.volume_mounts or ()
        if paths and paths[-1].is_relative_to(mount.mount_path)
    ]
    nearest = max(mounts, key=lambda mount: len(mount.mount_path), default=None)
    for volume in pod.volumes or ():
        if nearest and volume.name == nearest.name and volume.config_map:
            return volume.config_map.name if is_object_name(volume.config_map.name) else None
    return None


def locate_deployment(options: Options, get: GetObject) -> str:
    """Return where Kueue's Deployment is, or the usual place if nothing tells."""
    for place in (DEPLOYMENT_NAME.default, _OPENSHIFT_DEPLOYMENT):
        if get(DEPLOYMENT, place):
            return place
    for api_service in _API_SERVICE_NAMES:
        match json.decode(get(_API_SERVICE, f"/{api_service}") or b"null"):
            case {"spec": {"service": {"namespace": str(namespace), "name": str(service)}}}:
                name = service.removesuffix(_SERVICE_SUFFIX) + _DEPLOYMENT_SUFFIX
                if is_object_name(namespace) and is_object_name(name):
                    return f"{namespace}/{name}"
    return DEPLOYMENT_NAME.default


def locate_config_map(options: Options, get: GetObject) -> str:
    """Return the ConfigMap that the Deployment mounts, or else the usual one beside it."""
    if (deployment := options[DEPLOYMENT_NAME.name]) == DEPLOYMENT_NAME.default:
        deployment = locate_deployment(options, get)
    if "/" in deployment and (raw := get(DEPLOYMENT, deployment)):
        with suppress(DecodeError):
            if mounted := parse_deployment(raw).facts.get("config_map"):
                return str(mounted)
    if deployment != DEPLOYMENT_NAME.default and deployment.endswith(_DEPLOYMENT_SUFFIX):
        return deployment.removesuffix(_DEPLOYMENT_SUFFIX) + _CONFIG_MAP_SUFFIX
    usual = (CONFIG_MAP_NAME.default, _OPENSHIFT_CONFIG_MAP)
    return next((place for place in usual if get(CONFIG_MAP, place)), CONFIG_MAP_NAME.default)


def is_own_deployment(record: SupportRecord) -> bool:
    return bool(record.facts.get("runs_kueue")) or record.name == _OPENSHIFT_DEPLOYMENT


def is_own_config_map(record: SupportRecord) -> bool:
    """Recognise it by its content or, where that is lost, by its name."""
    name = record.name.partition("/")[2]
    return bool(record.facts) or ("kueue" in name and name.endswith(_CONFIG_MAP_SUFFIX))


def own_deployment(options: Options, records: Sequence[SupportRecord]) -> SupportRecord | None:
    """Choose Kueue's Deployment among the stored ones. Only a dump can have several."""
    named = options[DEPLOYMENT_NAME.name]
    for record in records:
        # Earlier releases of Queuedeck stored the name without the namespace.
        if named == record.name or named.endswith(f"/{record.name}"):
            return record
    return records[0] if named == DEPLOYMENT_NAME.default and len(records) == 1 else None


def set_up(options: Options, objects: Mapping[Kind, Sequence[SupportRecord]]) -> Setup:
    """Build the setup of a cluster. `objects` lacks the kinds that have not been read."""
    deployment = own_deployment(options, objects.get(DEPLOYMENT, ()))
    facts = deployment.facts if deployment else {}
    config_maps = objects.get(CONFIG_MAP)
    is_named = options[CONFIG_MAP_NAME.name] != CONFIG_MAP_NAME.default
    if config_maps and deployment and "/" in deployment.name and not is_named:
        # A pod can mount only the ConfigMaps of its own namespace.
        prefix = deployment.name.partition("/")[0] + "/"
        config_maps = [record for record in config_maps if record.name.startswith(prefix)]
    found = _own_configuration(options, facts.get("config_map"), config_maps)
    setup = _setup_with(found, facts.get("feature_gates", {}), facts.get("release"))
    origin = found.multikueue_origin if isinstance(found, Configuration) else None
    status = deployments.status_of(deployment)
    return replace(setup, dispatch=dispatch_setup(objects, origin), deployment=status)


def _own_configuration(
    options: Options, mounted: str | None, records: Sequence[SupportRecord] | None
) -> ConfigurationOrFault:
    """Return the configuration, or else why it is unknown and what would make it known."""
    named = options[CONFIG_MAP_NAME.name]
    if "/" not in named:
        return f"{_VARIABLE} is `none`. Unset it to have the ConfigMap read."
    is_open = named == CONFIG_MAP_NAME.default and not mounted
    place = mounted if mounted and named == CONFIG_MAP_NAME.default else named
    candidates = [record for record in records or () if record.name == place]
    if is_open and not candidates:
        candidates = list(records or ())
    if not candidates:
        state = "has not been read" if records is None else "was not found"
        right = "Grant Queuedeck get on it, or add it to the dump. " if records is None else ""
        which = f"its ConfigMap, usually {place}," if is_open else f"the ConfigMap {place}"
        return f"{which} {state}. {right}{_VARIABLE} can name another."
    first, *others = candidates
    if any(other.facts != first.facts for other in others):
        names = join_few(sorted(record.name for record in candidates))
        return f"the ConfigMaps {names} differ. Name the one that Kueue uses in {_VARIABLE}."
    if "configuration" in first.facts:
        return json.decode(first.facts["configuration"], type=Configuration)
    fault = first.facts.get("fault", "holds no Configuration")
    return f"the ConfigMap {first.name} {fault}. Mend it, or name another in {_VARIABLE}."


def lint_setup(flag: str, found: Sequence[ConfigurationOrFault]) -> Setup:
    """Build the setup for `lint`, from `--fair-sharing` and the configurations in the files."""
    readable = [result for result in found if isinstance(result, Configuration)]
    faults = [f"the one in the files {result}." for result in found if isinstance(result, str)]
    if any(other != readable[0] for other in readable):
        faults.append("the files have several that differ.")
    setup = _setup_with(faults[0] if faults else readable[0], {}, None) if found else Setup()
    answers = {True} if flag else {configuration.shares_fairly for configuration in readable}
    if len(answers) != 1:
        return setup
    return replace(setup, policy=FAIR_SHARING if answers.pop() else CLASSIC)


def _setup_with(found: ConfigurationOrFault, gates: dict[str, bool], release: str | None) -> Setup:
    """Build a setup from the configuration, and the gates and release of the Deployment."""
    if isinstance(found, Configuration):
        gates = found.feature_gates | gates
    listed = ",".join(f"{name}={str(is_on).lower()}" for name, is_on in sorted(gates.items()))
    setup = Setup(release=release, tuning={FEATURE_GATES: listed} if listed else {})
    if isinstance(found, str):
        return replace(setup, configuration_fault=f"Kueue's configuration is unknown: {found}")
    configuration = _under_gates(replace(found, feature_gates=gates), setup)
    text = json.encode(configuration, order="deterministic").decode()
    return replace(setup, configuration=text, facts=_describe(configuration))


def _under_gates(configuration: Configuration, setup: Setup) -> Configuration:
    """Drop the settings that Kueue ignores because their feature gate is off."""
    ignored: dict[str, Any] = {}
    if not releases.QUOTA_CHECK_STRATEGY.is_assumed(setup):
        ignored["ignores_undeclared"] = False
    if not releases.ADMISSION_FAIR_SHARING.is_assumed(setup):
        ignored["resource_weights"] = None
    if configuration.feature_gates.get("DisableWaitForPodsReady"):
        ignored |= {"blocks_admission": False, "requeues_by_creation": False}
    return replace(configuration, **ignored)


def _describe(configuration: Configuration) -> dict[str, str]:
    """Return what pages show of the configuration: the settings that are not the default."""
    weights, gates = configuration.resource_weights, configuration.feature_gates
    waiting = {
        "blocks admission": configuration.blocks_admission,
        "requeues by creation time": configuration.requeues_by_creation,
    }
    lists = {
        "Fair sharing": ["configured"] if configuration.shares_fairly else [],
        "Resource weights": [f"{name} {weight:g}" for name, weight in (weights or {}).items()],
        "Excluded prefixes": list(configuration.excluded_prefixes),
        "Transformed resources": list(configuration.transformations),
        "Undeclared resources": ["ignored"] if configuration.ignores_undeclared else [],
        "Device classes": list(configuration.device_resources),
        "Wait for ready pods": [effect for effect, is_set in waiting.items() if is_set],
        "Feature gates": [f"{name} {'on' if gates[name] else 'off'}" for name in sorted(gates)],
    }
    return {title: join_few(values) for title, values in lists.items() if values}
