"""Works out how Kueue is set up: fair sharing, and the resources that it ignores."""

from decimal import Decimal
from functools import lru_cache

from msgspec import Struct, json

from dashboard.domain.placement import Requirement
from dashboard.domain.queues import Level
from dashboard.domain.records import Setup
from dashboard.schedulers.cluster_state import ClusterState

FEATURE_GATES = "feature-gates"  # The key in `Setup.tuning`, whose value is NAME=true,NAME=false.
FAIR_SHARING, CLASSIC = "fair-sharing", "classic"  # Only `lint` sets `Setup.policy` to these.


class Transformation(Struct, frozen=True, omit_defaults=True):
    """Describes the resources that Kueue counts for each unit of a requested one."""

    outputs: dict[str, Decimal] = {}
    replaces: bool = False  # The requested resource itself is then no longer counted.
    multiply_by: str = ""  # The outputs are also multiplied by the request for this resource.


class Configuration(Struct, frozen=True, omit_defaults=True):
    """Holds what Queuedeck uses of Kueue's Configuration, with its API version's defaults."""

    excluded_prefixes: tuple[str, ...] = ()
    transformations: dict[str, Transformation] = {}  # By the requested resource.
    ignores_undeclared: bool = False  # `quotaCheckStrategy` is IgnoreUndeclared.
    device_resources: dict[str, str] = {}  # The resource that counts each DeviceClass's devices.
    # These DeviceClasses are charged by a counter or capacity of each device, and not by number.
    measured_device_classes: tuple[str, ...] = ()
    shares_fairly: bool = False
    preemption_strategies: tuple[str, ...] = ()  # Those of fair sharing, if any are named.
    resource_weights: dict[str, float] | None = None  # None without admission fair sharing.
    blocks_admission: bool = False  # Nothing is admitted while an admitted workload is not ready.
    # Where it blocks admission, Kueue evicts a workload whose pods are not ready in this time,
    pods_ready_timeout_seconds: int | None = None
    recovery_timeout_seconds: int | None = None  # or are not ready again in this one.
    requeues_by_creation: bool = False  # An eviction for unready pods keeps the place in the queue.
    feature_gates: dict[str, bool] = {}  # Only those that are set, here or in the Deployment.
    frameworks: tuple[str, ...] = ()  # The integrations that are switched on.
    manages_jobs_without_queue_name: bool = False
    managed_namespaces: tuple[Requirement, ...] = ()  # This is `managedJobsNamespaceSelector`.
    multikueue_origin: str = "multikueue"


def configuration_of(setup: Setup) -> Configuration | None:
    """Return Kueue's configuration, or None if it could not be read."""
    return _decode_configuration(setup.configuration) if setup.configuration else None


def feature_gates(setup: Setup) -> dict[str, bool]:
    """Return the gates that the Configuration or the Deployment sets, of those that were read."""
    settings = (text.partition("=") for text in setup.tuning.get(FEATURE_GATES, "").split(","))
    return {name: value == "true" for name, _, value in settings if name}


@lru_cache(maxsize=64)
def _decode_configuration(text: str) -> Configuration:
    return json.decode(text, type=Configuration)


def shares_fairly(cluster_state: ClusterState) -> bool | None:
    """Tell whether fair sharing is on, or return None if that is unknown.

    While it is on, Kueue gives every ClusterQueue a share in its status. That outranks the
    ConfigMap, which Kueue reads only when it starts."""
    if cluster_state.setup.policy:
        return cluster_state.setup.policy == FAIR_SHARING
    answers = {
        queue.reported.shares_fairly
        for queue in cluster_state.queues.values()
        if queue.level == Level.CLUSTER_QUEUE
        and (queue.reported.active is not None or queue.reported.shares_fairly)
    }
    if len(answers) == 1:
        return answers.pop()
    configuration = configuration_of(cluster_state.setup)
    return configuration.shares_fairly if configuration else None
