"""Lists the cases of the rules about which resource a quota is for."""

import yaml

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.findings import FLAVOR, cq
from tests.support.rule_cases.case import AMOUNT, Case

CREDITS, NAME = "example.com/credits", f"{AMOUNT}.name"


def configured(**resources):
    api = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kueue-manager-config", "namespace": "kueue-system", "uid": "config"},
        "data": {"controller_manager_config.yaml": yaml.safe_dump(api | {"resources": resources})},
    }


def turning(resource, output, strategy="Replace"):
    return {"input": resource, "strategy": strategy, "outputs": {output: 1}}


def covering(*resources):
    quotas = [{"name": name, "nominalQuota": 4} for name in resources]
    flavors = [{"name": "default", "resources": quotas}]
    return cq(resourceGroups=[{"coveredResources": list(resources), "flavors": flavors}])


NO_NVIDIA = {"excludeResourcePrefixes": ["nvidia.com/"]}
MIG = "nvidia.com/mig-1g.5gb"
MAPPING = {"name": "example.com/gpu", "deviceClassNames": ["gpu"]}
CASES = [
    Case(
        "implausible-unit",
        [FLAVOR, cq("cq", b.quota("80Gi", MAPPING["name"]))],
        [configured(deviceClassMappings=[MAPPING])],
        [
            configured(
                deviceClassMappings=[MAPPING | {"sources": [{"counter": {"name": "memory"}}]}]
            )
        ],
        [("error", "cq", f"{AMOUNT}.nominalQuota")],
        "limits nothing",
    ),
    *(
        Case(
            "resource-not-counted",
            [FLAVOR, covering(GPU)],
            [configured(**fires)],
            [configured(**near)],
            [("error", "cq", NAME)],
            says,
        )
        for fires, near, says in (
            (NO_NVIDIA, {"excludeResourcePrefixes": ["nvidia.com/mig"]}, "`nvidia.com/`"),
            (
                NO_NVIDIA,
                NO_NVIDIA | {"deviceClassMappings": [{"name": GPU, "deviceClassNames": ["gpu"]}]},
                "excludes",
            ),
            (
                # An excluded request is dropped before it can be transformed.
                NO_NVIDIA | {"transformations": [turning(MIG, GPU)]},
                NO_NVIDIA | {"transformations": [turning("example.com/card", GPU)]},
                "excludes",
            ),
            (
                {"transformations": [turning(GPU, CREDITS)]},
                {"transformations": [turning(GPU, CREDITS, "Retain")]},
                f"with {CREDITS}",
            ),
            (
                {"transformations": [turning(GPU, CREDITS)]},
                {"transformations": [turning(GPU, CREDITS), turning(MIG, GPU)]},
                "replaces",
            ),
        )
    ),
    Case(
        "resource-not-counted",
        [
            FLAVOR,
            configured(transformations=[turning(GPU, CREDITS)], excludeResourcePrefixes=["p"]),
        ],
        [covering(GPU, CREDITS)],
        [covering(CREDITS, "pods")],
        [("warning", "cq", NAME)],
        "limits nothing",
    ),
    *(
        Case(
            "misspelt-resource",
            [FLAVOR],
            [covering("gpus")],
            near,
            [("warning", "cq", NAME)],
            f"misspelling of {GPU}",
        )
        for near in (
            [covering(GPU, MIG)],
            [covering("gpus"), configured(transformations=[turning(GPU, "gpus")])],
        )
    ),
    Case(
        "misspelt-resource",
        [FLAVOR, configured(transformations=[turning(GPU, CREDITS)])],
        [cq("cq", b.quota(4, "example.com/credit"))],
        [cq("cq", b.quota(4, CREDITS))],
        [("warning", "cq", NAME)],
        f"of {CREDITS}",
    ),
    *(
        Case(
            "misspelt-resource",
            [v.queue("root"), v.queue("q", capability={f"{GPU}s": amount})],
            nodes,
            [v.node(**{f"{GPU}s": "8"})],
            [("warning", "q", f"spec.capability.{GPU}s")],
            f"misspelling of {GPU}",
        )
        for amount, nodes in (("4", []), ("0", [v.node()]))
    ),
]
