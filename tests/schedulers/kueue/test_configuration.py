"""Kueue's Configuration reads alike in every form, with the defaults of its API version."""

import json
from decimal import Decimal

import pytest

from dashboard.schedulers.kueue.configuration import Configuration, Transformation
from dashboard.schedulers.kueue.parsing.claim_templates import parse_claim_template
from dashboard.schedulers.kueue.parsing.configuration import configurations_in
from tests.support import builders as b

HEADER = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"


def read(version="v1beta2", **settings):
    (found,) = configurations_in(b.kueue_config_map(version=version, **settings))
    return found


def config_map(text, key="controller_manager_config.yaml"):
    return {"kind": "ConfigMap", "data": {key: text}}


@pytest.mark.parametrize(
    ("version", "section", "shares_fairly", "blocks_admission"),
    [
        ("v1beta1", {}, False, False),
        ("v1beta1", {"enable": True}, True, True),
        ("v1beta1", {"enable": True, "blockAdmission": False}, True, False),
        ("v1beta1", {"enable": False, "blockAdmission": True}, False, False),
        ("v1beta2", None, False, False),
        ("v1beta2", {}, True, False),
        ("v1beta2", {"blockAdmission": True}, True, True),
    ],
)
def test_each_version_has_its_own_defaults(version, section, shares_fairly, blocks_admission):
    found = read(version, fairSharing=section, waitForPodsReady=section)

    assert (found.shares_fairly, found.blocks_admission) == (shares_fairly, blocks_admission)


def test_resources_are_read():
    rule = {"input": "mig", "strategy": "Replace", "multiplyBy": "gpu", "outputs": {"mem": "1Ki"}}
    mapping = {"name": "gpus", "deviceClassNames": ["a.example.com", "b.example.com"]}

    found = read(resources={"transformations": [rule], "deviceClassMappings": [mapping]})

    assert found.transformations == {"mig": Transformation({"mem": Decimal(1024)}, True, "gpu")}
    assert found.device_resources == {"a.example.com": "gpus", "b.example.com": "gpus"}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (HEADER + "resources: [hunter2", "is not valid YAML"),
        (HEADER + "resources: {excludeResourcePrefixes: hunter2}", "excludeResourcePrefixes"),
        (HEADER + "resources: {quotaCheckStrategy: hunter2}", "resources.quotaCheckStrategy"),
        (HEADER + "resources: {transformations: [{input: a, outputs: {b: hunter2}}]}", "quantity"),
        (HEADER + "admissionFairSharing: {resourceWeights: {cpu: .nan}}", "resourceWeights"),
        (HEADER.replace("v1beta2", "v9"), "another version"),
        ("- config.kueue.x-k8s.io", "has no Configuration"),
        (HEADER + "#" * 2**20, "larger than the limit"),
    ],
    ids=range(8),
)
def test_a_broken_one_gives_a_fault_that_quotes_no_value(text, fault):
    (found,) = configurations_in(config_map(text))

    assert fault in found
    assert "hunter2" not in found


def test_every_form_in_files_gives_the_same_configuration():
    settings = {
        "fairSharing": {},
        "waitForPodsReady": {"blockAdmission": True},
        "integrations": {"frameworks": ["batch/job", "ray.io/rayjob", "pod"]},
    }
    bare = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **settings}
    values = {"managerConfig": {"controllerManagerConfigYaml": json.dumps(bare)}}
    config = {
        "preemption": {"preemptionPolicy": "FairSharing"},
        "gangScheduling": {"policy": "ByWorkload", "byWorkload": {"admission": "Sequential"}},
        "integrations": {"frameworks": ["BatchJob", "RayJob", "Pod"]},
    }
    operators = {"apiVersion": "kueue.openshift.io/v1", "kind": "Kueue", "spec": {"config": config}}
    forms = [bare, config_map(json.dumps(bare), "own.yaml"), values, {"kueue": values}, operators]

    for form in forms:
        (found,) = configurations_in(form)
        assert isinstance(found, Configuration)
        assert (found.shares_fairly, found.blocks_admission) == (True, True)
        assert found.frameworks == ("batch/job", "ray.io/rayjob", "pod")


def test_another_controllers_config_map_is_not_kueues():
    assert not configurations_in(config_map(HEADER.replace("kueue", "jobset")))


@pytest.mark.parametrize(
    ("requests", "devices"),
    [
        ([{"exactly": {"deviceClassName": "gpu", "count": 2}}] * 2, {"gpu": 4}),
        ([{"deviceClassName": "gpu"}], {"gpu": 1}),
        ([{"exactly": {"deviceClassName": "gpu", "allocationMode": "All"}}], None),
        ([{"exactly": {"deviceClassName": "gpu", "adminAccess": True}}], None),
        ([{"firstAvailable": [{"deviceClassName": "gpu"}]}], None),
    ],
)
def test_a_claim_templates_devices_are_counted_as_kueue_does(requests, devices):
    template = {
        "metadata": {"namespace": "ours", "name": "gpus"},
        "spec": {"spec": {"devices": {"requests": requests}}},
    }

    record = parse_claim_template(json.dumps(template).encode())

    assert (record.name, record.facts) == ("ours/gpus", {"devices": devices})
