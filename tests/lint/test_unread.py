"""`queuedeck lint` names every queue that it has not read, and does not pass."""

import json
from textwrap import indent

import pytest
import yaml

from tests.support.linting import CLEAN, FAULTY, as_json

FLAVOR, QUEUE, _ = CLEAN.split("---\n")
OTHER = QUEUE.replace("research", "other")
OBJECT = yaml.safe_load(OTHER)
VOLCANO = "apiVersion: scheduling.volcano.sh/v1beta1\nkind: Queue\nmetadata:\n  name: batch\n"
TERRAFORM = """\
resource "kubernetes_manifest" "queue" {
  manifest = {
    "apiVersion" = "kueue.x-k8s.io/v1beta2"
    "kind"       = "ClusterQueue"
    "metadata"   = { name = var.team }
  }
}
"""
JSONNET = "{\n  apiVersion: api,\n  kind: 'LocalQueue',\n  metadata+: { name: team },\n}\n"


def holder(kind, **fields):
    head = {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "holder"}}
    return yaml.safe_dump(head | fields)


UNREAD = {
    "q.yaml.j2": "{% for team in teams %}\n" + OTHER + "{% endfor %}\n",
    "q.tftpl": VOLCANO.replace("batch", "${name}"),
    "_queue.tpl": OTHER.replace("kueue.x-k8s.io/v1beta2", '{{ include "api" . }}'),
    "q.yaml.tmpl": OTHER.replace("\n", "\r\n").encode("utf-16"),
    "latin.yml.in": f"# café\n{OTHER}".encode("latin-1"),
    "main.tf": TERRAFORM,
    "body.tf": f"yaml_body = {json.dumps(OTHER)}\n",
    "q.jsonnet": JSONNET,
    "queue": OTHER,
    "notes.yaml.tpl": OTHER.replace("other", "{{ name }}"),
    "notes-team.tftpl": OTHER.replace("other", "{{ name }}"),
    "team.patch.yaml.j2": OTHER.replace("other", "{{ name }}"),
    "apply.sh": f"kubectl apply -f - <<EOF\n{OTHER}EOF\n",
    ".deploy/q.yaml": OTHER,
    "policy.yaml": holder("Policy", spec={"object-templates": [{"objectDefinition": OBJECT}]}),
    "crossplane.json": json.dumps(
        {"kind": "Object", "spec": {"forProvider": {"manifest": OBJECT}}}
    ),
    "values.yaml": yaml.safe_dump({"extraObjects": [OBJECT]}),
    "texts.yaml": "extraDeploy:\n- |\n" + indent(OTHER.replace("other", "{{ .Release }}"), "  "),
    "map.yaml": holder("ConfigMap", data={"queue.yaml": VOLCANO}),
    "mixed.yaml": FLAVOR + "---\n" + holder("Template", objects=[OBJECT]),
    "kyverno.yaml": holder(
        "ClusterPolicy",
        generate={"apiVersion": OBJECT["apiVersion"], "kind": "LocalQueue", "data": {"spec": {}}},
    ),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_queue_that_is_not_read_is_named_in_every_format(run, name):
    files = {"clean.yaml": CLEAN, name: UNREAD[name]}

    status, found, _ = as_json(run, files, ".")

    assert (status, [(row["file"], row["rule"]) for row in found]) == (2, [(name, "unread-queue")])
    assert run(".", files={})[1].startswith(f"{name}:")
    assert run(".", "--format", "github", files={})[1].startswith(f"::error file={name},line=")


@pytest.mark.parametrize("name", UNREAD)
def test_such_a_file_does_not_pass_when_it_is_named_either(run, name):
    status, out, err = run(files={name: UNREAD[name]})

    is_plain_yaml = name in ("queue", ".deploy/q.yaml", "q.yaml.tmpl")
    assert "Checked 1 object" in out if is_plain_yaml else status != 0
    assert "no queue objects" not in out + err


def test_an_unread_queue_can_be_accepted_and_is_still_named(run):
    files = {"clean.yaml": CLEAN, "main.tf": TERRAFORM}
    assert as_json(run, files, ".")[1][0]["line"] == 4

    status, out, _ = run(".", "--ignore", "unread-queue", files={})

    assert status == 0
    assert out.endswith("no findings (1 ignored). Queues were left unread in main.tf.\n")


def test_a_linked_folder_is_searched_once_and_a_loop_is_not_followed(run, tmp_path):
    (tmp_path / "repo").mkdir()
    for name, target in {"linked": "../outside", "loop": ".", "up": "..", "alias": "real"}.items():
        (tmp_path / "repo" / name).symlink_to(target)

    _, found, _ = as_json(run, {"repo/real/q.yaml": CLEAN, "outside/q.yaml": OTHER}, "repo")

    assert [(row["file"], row["rule"]) for row in found] == [("repo/linked/q.yaml", "unread-queue")]


def test_what_only_mentions_queues_makes_no_noise(run):
    reference = {"apiVersion": OBJECT["apiVersion"], "kind": "ClusterQueue", "name": "research"}
    files = {
        "clean.yaml": CLEAN,
        "README.md": f"```yaml\n{OTHER}```\n",
        "queue_test.go": f"const queue = `\n{OTHER}`\n",
        "make.py": f"QUEUE = {OBJECT!r}\n",
        "Makefile": "show:\n\tkubectl get clusterqueue  # kind: ClusterQueue\n",
        "job.yaml.j2": VOLCANO.replace("Queue", "PodGroup") + "spec:\n  queue: {{ queue }}\n",
        "mq.yaml.j2": VOLCANO.replace("scheduling.volcano.sh", "rabbitmq.com"),
        "kai.yaml": VOLCANO.replace("scheduling.volcano.sh", "scheduling.run.ai"),
        "logo.png": b"\x89PNG\0\0" + OTHER.encode(),
        "test.yaml": 'pattern: "kind: ClusterQueue\\\\s+metadata: .*"\n',
        "old.yaml": indent(OTHER, "# "),
        "old.yaml.j2": indent(OTHER, "# "),
        "queue.yaml.patch": indent(OTHER, "+"),
        "policy.yaml": holder("ValidatingAdmissionPolicy", spec={"paramKind": reference}),
        "flux.yaml": holder("Kustomization", spec={"patches": [{"patch": OTHER}]}),
        "crd.yaml": holder("CustomResourceDefinition", spec={"names": {"kind": "ClusterQueue"}}),
        "multi.yaml": OTHER.replace("ClusterQueue", "ProvisioningRequestConfig"),
    }

    assert run(".", files=files) == (0, "Checked 3 objects in 1 file: no findings.\n", "")


@pytest.mark.parametrize(
    ("right", "wrong", "field"),
    [
        *(
            ("kind: ClusterQueue", f"kind: {kind}", "kind")
            for kind in ("Clusterqueue", "clusterQueue", "ClusterQueues", "ClusterQeue", "Queue")
        ),
        ("kind: ClusterQueue", "Kind: ClusterQueue", "kind"),
        ("kind: ResourceFlavor", "kind: ResourceFlavour", "kind"),
        ("kind: Queue", "kind: queue", "kind"),
        *(
            ("kueue.x-k8s.io/v1beta2\nkind: C", f"{api}\nkind: C", "apiVersion")
            for api in ("kueue.k8s.io/v1beta2", "kueue.sigs.dev/v1", "apps/v1", "example.com/v1")
        ),
        ("kueue.x-k8s.io/v1beta2\nkind: R", "v1beta2\nkind: R", ""),
        ("scheduling.volcano.sh", "batch.volcano.sh", "apiVersion"),
        ("scheduling.volcano.sh", "scheduling.k8s.io", "apiVersion"),
    ],
)
def test_a_misspelt_kind_or_group_is_an_error_and_nothing_is_called_missing(
    run, right, wrong, field
):
    status, found, _ = as_json(run, {"q.yaml": f"{CLEAN}---\n{VOLCANO}".replace(right, wrong)})

    assert status == 1
    assert [(row["rule"], row["field"] or "") for row in found] == [("unreadable-object", field)]


def test_a_queue_in_an_unknown_version_does_not_pass(run):
    status, out, _ = run(files={"q.yaml": CLEAN.replace("v1beta2\nkind: C", "v2\nkind: C")})

    assert status == 2
    assert out.endswith("1 warning. 1 object could not be checked.\n")


def test_a_configuration_that_cannot_be_used_is_named(run):
    broken = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nresources: all\n"

    _, (finding,), _ = as_json(run, {"q.yaml": CLEAN, "config.yaml": broken})

    assert (finding["file"], finding["severity"]) == ("config.yaml", "warning")


def test_unrelated_files_are_folded_into_one_line(run):
    files = {f"chart/{number}.yaml": "replicas: {{ .Values.n }}\n" for number in range(30)}

    _, out, _ = run(".", files=files | {"q.yaml": CLEAN})

    assert out.splitlines()[:-1] == [
        "30 files with no queue object skipped: "
        "chart/0.yaml, chart/1.yaml, chart/10.yaml and 27 more."
    ]


PATCH = "apiVersion: kueue.x-k8s.io/v1beta2\nkind: ClusterQueue\nmetadata: {name: research}\n"
# Kustomize v5.7 builds each of these.
KUSTOMIZATIONS = [
    "resources: [q.yaml]\npatches:\n- path: a.yaml\npatches:\n- path: b.yaml\n",
    "Resources: [q.yaml]\nPatches:\n- Path: a.yaml\n- path: b.yaml\n",
    "resources: [q.yaml]\npatchesStrategicMerge: [a.yaml, b.yaml]\n---\nignored: [\n",
]


@pytest.mark.parametrize("text", KUSTOMIZATIONS)
@pytest.mark.parametrize("name", ["kustomization.yaml", "Kustomization"])
def test_a_kustomization_that_builds_is_no_error(run, name, text):
    files = {
        name: "configMapGenerator:\n- {name: app, files: [conf=app.yaml]}\n" + text,
        "q.yaml": CLEAN,
        "a.yaml": PATCH + "spec: {stopPolicy: Hold}\n",
        "b.yaml": PATCH + "spec: {cohortName: a, cohortName: b}\n",
        "app.yaml": "a: 1\na: 2\n",
    }

    status, found, err = as_json(run, files, ".")

    assert (status, found) == (0, [])
    assert "a.yaml: skipped" in err
    assert "b.yaml: skipped" in err


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ("", 1),
        ("patches:\n- target: {kind: ClusterQueue}\n", 0),
        ("patches:\n- target: {kind: ClusterQueue}\npatches: []\n", 1),
        ("replacements:\n- targets:\n  - select: {kind: ClusterQueue}\n", 0),
    ],
)
def test_an_overlay_is_checked_with_its_base_and_the_patches_that_apply(run, more, status):
    files = {
        "base/kustomization.yaml": "resources: [queues]\n",
        "base/queues": FAULTY,
        "prod/kustomization.yaml": f"resources: [../base, ., https://example.com/a]\n{more}",
    }

    result, found, _ = as_json(run, files, "prod")

    assert (result, found[0]["file"], found[0]["rule"]) == (
        status,
        "base/queues",
        "implausible-unit",
    )


@pytest.mark.parametrize("kind", ["LimitRange", "ResourceQuota"])
def test_a_namespaces_limits_may_stand_among_the_queues(run, kind):
    limits = f"---\napiVersion: v1\nkind: {kind}\nmetadata: {{name: limits}}\nspec: {{}}\n"

    assert as_json(run, {"q.yaml": CLEAN + limits})[:2] == (0, [])


@pytest.mark.parametrize("key", ["Spec", "specs", "sepc"])
def test_a_queue_whose_spec_is_misspelt_is_not_passed_as_an_empty_one(run, key):
    status, output, _ = run(".", files={"q.yaml": OTHER.replace("\nspec:", f"\n{key}:")})

    assert status == 1
    assert f"`{key}` in place of `spec`" in output
