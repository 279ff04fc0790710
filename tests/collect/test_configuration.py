"""Polls and dumps find Kueue's configuration wherever it is installed, and do without it."""

import pytest

from dashboard.kube.kinds import Kind
from dashboard.models import Cluster, ObjectRevision, SupportObject
from dashboard.schedulers.kueue.configuration import configuration_of, feature_gates
from tests.support import builders as b
from tests.support.dumps import load, minute, rows
from tests.support.fake_cluster import refuse
from tests.support.two_teams import RESEARCH
from tests.support.waiting import one_queue

API_SERVICE = Kind("apiregistration.k8s.io", "APIService", "apiservices", ("v1",))
USUAL, OPENSHIFT = "kueue-system/kueue", "openshift-kueue-operator/kueue"
HELM = "batch/lab-kueue"


def excluding(prefix, name=f"{USUAL}-manager-config"):
    return b.kueue_config_map(name, resources={"excludeResourcePrefixes": [prefix]})


def manager(prefix=USUAL, mounts=None, *arguments, image="example.com/kueue:v0.19.2"):
    """Build the Deployment as upstream's manifests have it."""
    deployment = b.deployment(("manager", image), name=f"{prefix}-controller-manager")
    pod = deployment["spec"]["template"]["spec"]
    path = "/controller_manager_config.yaml"
    pod["containers"][0]["args"] = [f"--config={path}", *arguments]
    pod["containers"][0]["volumeMounts"] = [
        {"name": "extra", "mountPath": "/etc/extra"},
        {"name": "manager-config", "mountPath": path, "subPath": path[1:]},
    ]
    name = mounts or f"{prefix.partition('/')[2]}-manager-config"
    pod["volumes"] = [
        {"name": "extra", "configMap": {"name": "extra"}},
        {"name": "manager-config", "configMap": {"name": name}},
    ]
    return deployment


def setup():
    return Cluster.objects.get().setups["kueue"]


def excluded():
    configuration = configuration_of(setup())
    return configuration and configuration.excluded_prefixes


def serve_visibility_api(fake, namespace, service):
    fake.served[API_SERVICE] = "v1"
    fake.put(
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1beta1.visibility.kueue.x-k8s.io"},
            "spec": {"service": {"namespace": namespace, "name": service}},
        }
    )


@pytest.mark.parametrize("prefix", [USUAL, OPENSHIFT, HELM])
@pytest.mark.parametrize("may_read_deployment", [True, False])
def test_a_poll_finds_it_with_no_setting_and_no_list(fake, prefix, may_read_deployment):
    fake.put(manager(prefix), excluding("rdma/", f"{prefix}-manager-config"))
    if prefix == HELM:
        serve_visibility_api(fake, "batch", "lab-kueue-visibility-server")
    if not may_read_deployment:
        fake.faults["/deployments"] = refuse(403)

    fake.poll()

    assert excluded() == ("rdma/",)
    assert setup().release == ("v0.19.2" if may_read_deployment else None)
    assert all("/configmaps/" in sent for sent in fake.requests if "/configmaps" in sent)


def test_a_poll_reads_the_config_map_that_the_deployment_mounts(fake):
    fake.put(manager(USUAL, "tuned-7h2k"), excluding("old/"))
    fake.put(excluding("new/", "kueue-system/tuned-7h2k"))

    fake.poll()

    assert excluded() == ("new/",)
    assert sum("/deployments/" in sent for sent in fake.requests) == 1


def test_a_passing_fault_keeps_what_was_read(fake):
    fake.put(manager(OPENSHIFT), excluding("rdma/", f"{OPENSHIFT}-manager-config"))
    fake.poll()
    fake.faults["/deployments"] = refuse(500)

    fake.poll()

    assert excluded() == ("rdma/",)


@pytest.mark.parametrize(("value", "prefixes"), [("ops/own", ("own/",)), ("none", None)])
def test_the_setting_outranks_the_search(fake, settings, value, prefixes):
    settings.SCHEDULER_OPTIONS = {("kueue", "configmap"): {"": value}}
    fake.put(manager(), excluding("usual/"), excluding("own/", "ops/own"))

    fake.poll()

    assert excluded() == prefixes
    assert bool(setup().configuration_fault) == (prefixes is None)


def test_without_the_new_rights_polls_go_on_with_one_notice(fake):
    fake.put(manager(USUAL, None, "--feature-gates", "PartialAdmission=false, Other=true"))
    plurals = "limitranges", "runtimeclasses", "resourcequotas", "/priorityclasses", "configmaps"
    fake.faults |= dict.fromkeys([*plurals, "resourceclaimtemplates"], refuse(403))

    fake.poll()

    cluster = Cluster.objects.get()
    (warning,) = cluster.warnings
    assert not cluster.error
    assert warning.startswith(
        "Cannot read limitranges, runtimeclasses, resourcequotas, priorityclasses."
    )
    assert "kueue-system/kueue-manager-config has not been read" in setup().configuration_fault
    assert feature_gates(setup()) == {"PartialAdmission": False, "Other": True}


def test_claim_templates_are_not_asked_for_where_they_are_not_served(fake):
    fake.serve(ResourceClaimTemplate=None)

    fake.poll()

    assert not [sent for sent in fake.requests if "resourceclaimtemplates" in sent]


def test_a_dump_tells_them_by_content_and_nothing_else_is_stored(db):
    secret = b.kueue_config_map("ours/settings") | {"data": {"password": "hunter2"}}
    own = excluding("own/", "batch/anything")
    own["data"]["password"] = "hunter2"
    web = b.deployment(("manager", "example.com/web:v1.2.3"), name="ours/web-controller-manager")
    vendors = manager("batch/x", "anything", image="example.com/kueue-rhel9:v0.19.1")

    load(*b.two_teams(), secret, web, vendors, own, excluding("left-over/"))

    assert (excluded(), setup().release) == (("own/",), "v0.19.1")
    stored = repr([list(model.objects.values()) for model in (SupportObject, ObjectRevision)])
    assert "hunter2" not in stored
    assert "ours/settings" not in stored


def test_pages_and_the_api_show_it_or_why_it_is_unknown(viewer):
    load(*b.two_teams(), at=minute(0))
    (cluster,) = rows(viewer, "clusters")
    assert cluster["configuration"] == {"kueue": None}
    assert "Configuration: unknown" in viewer.get("/").text
    assert "QUEUEDECK_KUEUE_CONFIGMAP" in viewer.get(RESEARCH.removeprefix("/api/v1")).text

    load(*b.two_teams(), excluding("rdma/"), at=minute(1))

    (cluster,) = rows(viewer, "clusters")
    assert cluster["configuration"] == {"kueue": {"Excluded prefixes": "rdma/"}}
    assert "Excluded prefixes: rdma/" in viewer.get("/").text


def test_config_maps_that_differ_are_not_guessed_between(db):
    load(*b.two_teams(), excluding("a/", "one/config"), excluding("b/", "two/config"))

    assert excluded() is None
    assert "one/config and two/config differ" in setup().configuration_fault


def test_a_config_map_that_breaks_leaves_the_configuration_unknown(db):
    load(*b.two_teams(), excluding("rdma/"), at=minute(0))

    load(*b.two_teams(), excluding("rdma/") | {"data": {}}, at=minute(1))

    assert excluded() is None
    assert "holds no Configuration" in setup().configuration_fault


@pytest.mark.parametrize(
    ("tag", "gates", "is_followed"),
    [
        ("v0.19.2", "", True),
        ("v0.19.2", "QuotaCheckStrategy=false", False),
        ("v0.18.0", "", False),
        ("v0.18.0", "QuotaCheckStrategy=true", True),
    ],
)
def test_a_setting_counts_only_while_its_gate_is_on(db, tag, gates, is_followed):
    config_map = b.kueue_config_map(resources={"quotaCheckStrategy": "IgnoreUndeclared"})
    deployment = manager(USUAL, None, f"--feature-gates={gates}", image=f"example.com/kueue:{tag}")

    load(*b.two_teams(), config_map, deployment)

    assert configuration_of(setup()).ignores_undeclared == is_followed


@pytest.mark.parametrize("name", ["theirs/experiment", "theirs/kueue-manager-config"])
def test_a_teams_own_copy_in_a_dump_is_not_taken_for_kueues(db, name):
    copies = excluding("cpu", name), manager("theirs/kueue", image="example.com/kueue:v0.11.0")

    load(*one_queue(b.quota(1)), *copies)

    assert (excluded(), setup().release) == (None, None)
    assert not SupportObject.objects.filter(name__startswith="theirs/").exists()


def test_the_setting_can_name_one_beside_local_queues(db, settings):
    settings.SCHEDULER_OPTIONS = {("kueue", "configmap"): {"": "ours/own"}}

    load(*one_queue(b.quota(1)), excluding("own/", "ours/own"))

    assert excluded() == ("own/",)


def test_one_in_another_namespace_than_the_deployment_is_not_kueues(db):
    kueue = b.deployment(("manager", "example.com/kueue:v0.19.2"))

    load(*b.two_teams(), kueue, excluding("cpu", "ci/fixture"))

    assert excluded() is None
