"""Which of a Queue's fields the scheduler reads depends on its plugins, which no Queue shows."""

from collections.abc import Iterator

from dashboard.domain.findings import FieldPath, FindingRecord, Severity
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Setup
from dashboard.kube.kinds import CONFIG_MAP
from dashboard.schedulers.rules import Rule, RuleContext
from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.rules.paths import about, amounts, below_root, path_of, texts


@Rule(
    "field-ignored",
    Severity.WARNING,
    "A field that the active plugin ignores",
    "Proportion ignores `deserved`, and capacity ignores `weight`. Only capacity with hierarchy "
    "enforces a parent's quota, and only nodegroup reads `affinity`. Nothing reads a capability of "
    "`pods`, or `dequeueStrategy`. A `deserved` that Volcano demands beside a guarantee is fine.",
    "Remove the field, or switch to a plugin that reads it.",
    heeds=(CONFIG_MAP,),
)
def field_ignored(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in below_root(scene):
        for path, message, fix in _ignored(queue, scene.cluster_state.setup):
            yield FindingRecord(about(queue), path, message, fix, topic=str(path[-1]))


def _ignored(queue: QueueRecord, setup: Setup) -> Iterator[tuple[FieldPath, str, str]]:
    policy, written = setup.policy, texts(queue)
    has_weight = queue.weight not in (None, 0, 1)
    if policy == Policy.NEITHER:
        for field in (*filter(written.get, written), *["weight"] * has_weight):
            yield (
                ("spec", field),
                f"Volcano runs with neither the proportion nor the capacity plugin, so its {field} "
                "does nothing.",
                "Add one of them to the scheduler's ConfigMap.",
            )
    is_flat = policy in (Policy.PROPORTION, Policy.CAPACITY_FLAT)
    if is_flat and queue.level == Level.COHORT and written["capability"]:
        yield (
            ("spec", "capability"),
            "The active plugin does not enforce the tree, so its capability does not limit the "
            "queues below it.",
            "Switch to the capacity plugin with `enableHierarchy: true`, or remove it.",
        )
    if policy == Policy.PROPORTION:
        least = amounts(queue, "guarantee")
        if any(each > least.get(name, 0) for name, each in amounts(queue, "deserved").items()):
            yield (
                ("spec", "deserved"),
                "The proportion plugin ignores `deserved`. Its share follows from the weights.",
                "Use `weight`, with `deserved` no higher than the guarantee, or switch to the "
                "capacity plugin.",
            )
    if policy in CAPACITY and has_weight:
        yield (
            ("spec", "weight"),
            f"The capacity plugin ignores its weight of {queue.weight}. Its share is `deserved`.",
            "Use `deserved`, or switch to the proportion plugin.",
        )
    if "pods" in written["capability"] and policy != Policy.NEITHER:
        yield (
            path_of("capability", "pods"),
            "Volcano ignores a capability of `pods`, so it does not limit their number.",
            "Remove it. A ResourceQuota can limit the pods of a namespace.",
        )
    if queue.written.get("is_fifo"):
        yield (
            ("spec", "dequeueStrategy"),
            "Volcano v1.15 does not read `dequeueStrategy`, so later jobs still pass one that "
            "does not fit.",
            "Remove it.",
        )
    plugins = setup.tuning.get("plugins", "nodegroup").split()
    if queue.written.get("has_affinity") and "nodegroup" not in plugins:
        yield (
            ("spec", "affinity"),
            "Without the nodegroup plugin, its `affinity` keeps no job off any node.",
            "Add the nodegroup plugin to the scheduler's ConfigMap, or remove it.",
        )
