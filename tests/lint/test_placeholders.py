"""`queuedeck lint` checks what stands around a placeholder, and finds no fault because of it."""

import copy

import pytest
import yaml

from dashboard.lint.placeholders import strings_in
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.findings import FLAVOR, MAIN, changed, cq, linted
from tests.support.linting import CLEAN, FAULTY, as_json
from tests.support.rule_cases import nodegroups


@pytest.mark.parametrize(
    "placeholder",
    ["${X}", "$X", "$(X)", "<x>", "'{{ x }}'", "{{ x }}", '"{{ .x | default "a: b" }}"'],
)
@pytest.mark.parametrize(
    ("written", "field"),
    [
        ("namespaceSelector: {}", "spec.namespaceSelector"),
        ("- name: a100", "spec.resourceGroups[0].flavors[0].name"),
        ("weight: 2", "spec.weight"),
    ],
)
def test_the_rest_of_an_object_is_checked(run, placeholder, written, field):
    text = FAULTY.replace(written, f"{written.partition(':')[0]}: {placeholder}")

    status, found, err = as_json(run, {"q.yaml": text})

    others = [(row["rule"], row["line"]) for row in found if row["rule"] != "unrendered-template"]
    assert status
    assert others == [("implausible-unit", 18), ("capability-zero", 37)]
    assert field in err + "".join(row["message"] for row in found)


def test_a_helm_template_is_checked_where_its_structure_is_certain(run):
    flavor, queue, local = FAULTY.split("---\n")[:3]
    labelled = queue.replace("spec:", '  labels:\n    {{- include "labels" . | nindent 4 }}\nspec:')
    optional = local.replace("  clusterQueue", "  {{- if .Values.on }}\n  clusterQueue")
    text = (
        "{{- if .Values.enabled }}\n" + "---\n".join([flavor, labelled, optional]) + "{{- end }}\n"
    )

    status, found, err = as_json(run, {"q.yaml": text})

    assert (status, [(row["rule"], row["line"]) for row in found]) == (
        2,
        [("implausible-unit", 21)],
    )
    assert "were checked: ResourceFlavor a100 and ClusterQueue research." in err


def test_a_name_with_a_placeholder_may_be_any_that_fits_it(run):
    def rules(name):
        text = CLEAN.replace("\n  name: a100", f"\n  name: {name}")
        return [row["rule"] for row in as_json(run, {"q.yaml": text})[1]]

    assert rules("a${SIZE}") == ["unrendered-template"]
    assert rules("h${SIZE}") == ["unrendered-template", "flavor-missing"]


PREEMPTS = {"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}
OURS = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["ours"]}
EIGHT = {GPU: "8"}
SOUND = [
    FLAVOR,
    MAIN,
    b.kueue_object("AdmissionCheck", "budget"),
    b.cohort("pool", b.quota(2)),
    cq(
        "cq",
        b.quota(4, borrow=1),
        cohort="pool",
        preemption=PREEMPTS,
        namespaceSelector={"matchExpressions": [OURS]},
        admissionChecksStrategy={"admissionChecks": [{"name": "budget", "onFlavors": ["default"]}]},
    ),
    cq("a", b.quota(4, lend=2), cohort="peers", preemption=PREEMPTS),
    cq("b", b.quota(4, lend=0), cohort="peers"),
    v.queue("top", capability=EIGHT, deserved=EIGHT, guarantee=EIGHT),
    changed(nodegroups.queue("leaf", "top", wants=nodegroups.A100), deserved=EIGHT),
]


def with_one_placeholder(manifest):
    """Yield the manifest with a placeholder in each field in turn, at every depth, and in keys."""
    paths = {path for path, _ in strings_in(manifest) if path[0] == "spec"}
    paths |= {path[:length] for path in paths for length in range(1, len(path))}
    names = {("metadata", key) for key in ("name", "namespace") if key in manifest["metadata"]}
    for path in sorted(paths | names, key=str):
        for in_key in {False, path[-1] == GPU}:
            made = parent = copy.deepcopy(manifest)
            for step in path[:-1]:
                parent = parent[step]
            if in_key:
                parent["${X}"] = parent.pop(GPU)
            else:
                parent[path[-1]] = "${X}"
            yield path, made


@pytest.mark.parametrize("index", range(len(SOUND)))
def test_no_placeholder_in_sound_objects_gives_another_finding(index):
    objects = [changed(yaml.safe_load(yaml.safe_dump(sound)), status=None) for sound in SOUND]
    assert linted(*objects) == []
    rules = {}

    for path, unrendered in with_one_placeholder(objects.pop(index)):
        found = tuple(finding.rule for finding in linted(*objects, unrendered))
        rules.setdefault(found, []).append(path)

    assert list(rules) == [("unrendered-template",)], rules
