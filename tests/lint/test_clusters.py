"""How `queuedeck lint` tells which files belong to one cluster."""

from functools import partial

import pytest
import yaml

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.findings import FLAVOR, MAIN, RECLAIMS, changed, cq, preempting
from tests.support.linting import CLEAN, as_json


def test_clusters_that_use_the_same_names_are_each_checked_with_their_own(run):
    _, queue, local = CLEAN.split("---\n")
    files = {"flavors.yaml": CLEAN.partition("---")[0]}
    for cluster, team, space in ("aaa", "bbb", "ccd"):
        selector = f"{{matchLabels: {{kubernetes.io/metadata.name: {team}}}}}"
        files[f"{cluster}/cq.yaml"] = queue.replace("{}", selector)
        files[f"{cluster}/teams/lq.yaml"] = local.replace("main", f"main\n  namespace: {space}")

    _, found, _ = as_json(run, files, ".")

    assert [(finding["file"], finding["rule"]) for finding in found] == [
        ("c/teams/lq.yaml", "namespace-not-selected")
    ]


def in_brief(run, files):
    written = {name: yaml.safe_dump_all(objects) for name, objects in files.items()}
    return [
        (finding["file"], finding["severity"], finding["rule"])
        for finding in as_json(run, written, ".")[1]
    ]


def test_one_clusters_objects_are_not_held_against_anothers(run):
    top = v.queue("top", deserved={"cpu": "8"})
    files = {
        "flavor.yaml": [FLAVOR],
        "prod/q.yaml": [cq(namespaceSelector=None)],
        "prod/v.yaml": [top, v.queue("a", "top", deserved={"cpu": "8"})],
        "test/q.yaml": [cq(), MAIN],
        "test/v.yaml": [top, v.queue("b", "top", deserved={"cpu": "8"})],
    }
    assert in_brief(run, files) == []

    files["test/more.yaml"] = [v.queue("c", "top", deserved={"cpu": "1"})]

    assert in_brief(run, files) == [("test/v.yaml", "error", "children-above-parent")]


def test_one_clusters_flavors_and_settings_do_not_serve_another(run):
    queue = changed(preempting("Any", "LowerPriority"), status=None)
    fair = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
    files = {"prod/q.yaml": [queue], "test/q.yaml": [queue, FLAVOR, fair | {"fairSharing": {}}]}

    assert in_brief(run, files) == [
        ("prod/q.yaml", "warning", "flavor-missing"),
        ("test/q.yaml", "error", "borrow-policy-ignored"),
    ]
    assert "only in test/q.yaml" in run(".", files={})[1]


def test_teams_that_repeat_a_flavor_and_leave_the_namespace_open_are_one_cluster(run):
    selector = {"matchLabels": {"kubernetes.io/metadata.name": "set-later"}}
    files = {
        f"{team}/q.yaml": [
            FLAVOR,
            cq(team, b.quota(4, borrow=1), cohort="c", preemption=RECLAIMS, namespaceSelector=ours),
            b.local_queue("", "main", team),
        ]
        for team, ours in {"a": selector, "b": None, "c": selector}.items()
    }

    assert in_brief(run, files) == [("b/q.yaml", "error", "namespace-selector-missing")]
    assert "It is used by main." in run(".", files={})[1]


@pytest.mark.parametrize(
    ("patch", "severity"),
    [
        ({"path": "patch.yaml"}, "warning"),
        ({"patch": yaml.safe_dump(cq())}, "warning"),
        ({"patch": "[]", "target": {"kind": "ClusterQueue"}}, "warning"),
        ({"patch": "[]", "target": {"kind": "ClusterQueue", "name": "other"}}, "error"),
    ],
)
def test_what_a_patch_may_mend_is_only_a_warning(run, patch, severity):
    files = {
        "base/q.yaml": [FLAVOR, cq(namespaceSelector=None), MAIN],
        "prod/kustomization.yaml": [{"resources": ["../base/q.yaml"], "patches": [patch]}],
        "web/kustomization.yaml": [{"patches": [{"target": {"name": ".*"}, "patch": "[]"}]}],
        "prod/patch.yaml": [cq()] if "path" in patch else [],
    }

    assert in_brief(run, files) == [("base/q.yaml", severity, "namespace-selector-missing")]


@pytest.mark.parametrize("typo", [{"kind": "Clusterqueue"}, {"apiVersion": "kueue.k8s.io/v1beta2"}])
def test_no_patch_mends_a_misspelt_kind_or_group(run, typo):
    patch = {"patch": "[]", "target": {"kind": "ClusterQueue"}}
    files = {
        "q.yaml": [FLAVOR, cq(), MAIN, cq() | {"metadata": {"name": "other"}} | typo],
        "kustomization.yaml": [{"resources": ["q.yaml"], "patches": [patch]}],
    }

    assert ("q.yaml", "error", "unreadable-object") in in_brief(run, files)


@pytest.mark.parametrize("layout", ["{area}/{cluster}/q.yaml", "{cluster}-{area}.yaml"])
@pytest.mark.parametrize(("asked", "errors"), [("80", 0), ("81", 1)])
def test_the_parts_of_a_cluster_are_paired_by_name(run, layout, asked, errors):
    files = {}
    for cluster, has, asks in (("dev", "8", "8"), ("prod", "80", asked), ("prod-eu", "9", "9")):
        path = partial(layout.format, cluster=cluster)
        files[path(area="platform")] = [v.queue("top", capability={"cpu": has})]
        files[path(area="teams")] = [v.queue("a", "top", capability={"cpu": asks})]

    assert [file for file, severity, _ in in_brief(run, files) if severity == "error"] == [
        layout.format(area="teams", cluster="prod")
    ] * errors


def test_a_shared_file_is_checked_with_each_cluster(run):
    theirs = {"matchLabels": {"kubernetes.io/metadata.name": "theirs"}}
    files = {
        "base/q.yaml": [FLAVOR, MAIN],
        "dev/q.yaml": [cq()],
        **{
            f"{environment}/q.yaml": [cq(namespaceSelector=theirs)]
            for environment in ("prod", "test")
        },
    }

    assert in_brief(run, files) == [("base/q.yaml", "error", "namespace-not-selected")]


@pytest.mark.parametrize(("faulty", "sound"), [("dev/dev", "dev/prod"), ("a/dev", "a/prod/dev")])
def test_a_name_that_recurs_in_a_path_hides_no_file(run, faulty, sound):
    files = {
        f"{faulty}/q.yaml": [FLAVOR, cq(namespaceSelector=None), MAIN],
        f"{sound}/q.yaml": [FLAVOR, cq(), MAIN],
    }

    assert in_brief(run, files) == [(f"{faulty}/q.yaml", "error", "namespace-selector-missing")]


def test_a_stray_copy_does_not_split_a_cluster(run):
    files = {
        "apps/web.yaml": [b.namespace("web", tier="1"), FLAVOR],
        "platform/a.yaml": [b.namespace("web"), cq("x"), MAIN],
        "platform/b.yaml": [cq("x"), cq(namespaceSelector=None)],
    }

    assert in_brief(run, files) == [("platform/b.yaml", "error", "namespace-selector-missing")]


def test_overlays_of_one_base_are_not_added_up(run):
    files = {"base/q.yaml": [v.queue("top", deserved={"cpu": "8"})]}
    for environment in ("dev", "prod"):
        files[f"{environment}/q.yaml"] = [v.queue(environment, "top", deserved={"cpu": "8"})]
    assert in_brief(run, files) == [("base/q.yaml", "error", "children-above-parent")]

    files["base/kustomization.yaml"] = [{"resources": ["q.yaml"]}]
    for environment in ("dev", "prod"):
        files[f"{environment}/kustomization.yaml"] = [{"resources": ["../base", "q.yaml"]}]

    assert in_brief(run, files) == []
