"""`queuedeck lint`, on files as people write and save them."""

import json
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support.linting import CLEAN, FAULTY, as_json
from tests.support.processes import Installation

FOUND = [("implausible-unit", "research"), ("capability-zero", "batch")]
OBJECTS = list(yaml.safe_load_all(FAULTY))
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}


def test_a_finding_has_its_file_line_object_harm_and_fix(run):
    status, out, _ = run(files={"q.yaml": CLEAN.replace(": 8", ": 8Gi")})

    assert status == 1
    assert out.splitlines() == [
        "q.yaml:18: error: ClusterQueue research, "
        "spec.resourceGroups[0].flavors[0].resources[0].nominalQuota [implausible-unit]",
        "    `8Gi` of nvidia.com/gpu is 8,589,934,592 of them, so it limits nothing.",
        "    Fix: Write a plain count, such as `8`.",
        "Checked 3 objects in 1 file: 1 error.",
    ]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(FAULTY, id="plain"),
        pytest.param(FAULTY.replace("\n", "\r\n"), id="crlf"),
        pytest.param(FAULTY.encode("utf-8-sig"), id="bom"),
        pytest.param(FAULTY.replace("---\n", "\ufeff---\n\ufeff"), id="joined boms"),
        pytest.param(FAULTY.replace("a100", "100"), id="number for a name"),
        pytest.param(FAULTY.replace("\n", "\r\n").encode("utf-16"), id="utf-16"),
        pytest.param(f"# Queues\n---\n---\n{FAULTY}...\n---\n# End\n", id="empty documents"),
        pytest.param(FAULTY.replace("cpu: 0", "cpu: '0'").replace(": 2\n", ': "2"\n'), id="quoted"),
        pytest.param(FAULTY.replace(": 0\n", ": 0.0\n").replace(": 2\n", ": 2.0\n"), id="points"),
        pytest.param(
            FAULTY.replace("name: a100", "name: &it a100", 1).replace(
                "- name: a100", "- name: *it"
            ),
            id="anchors",
        ),
        pytest.param(
            "kind: Queue\napiVersion: rabbitmq.com/v1beta1\nspec: {a: $X}\n---\n- a\n---\nb\n---\n"
            + FAULTY,
            id="other kinds",
        ),
        pytest.param(yaml.safe_dump(AS_LIST), id="list"),
        pytest.param(json.dumps(AS_LIST, indent="\t"), id="json"),
        pytest.param(
            "\n".join(json.dumps(manifest, indent=1) for manifest in OBJECTS), id="json stream"
        ),
    ],
)
def test_every_form_of_a_file_gives_the_same_findings_at_the_right_lines(run, data):
    status, found, _ = as_json(run, {"q.yaml": data})

    assert (status, [(finding["rule"], finding["name"]) for finding in found]) == (1, FOUND)
    lines = (data if isinstance(data, str) else data.decode(json.detect_encoding(data))).split("\n")
    assert "8Gi" in lines[found[0]["line"] - 1]
    assert "cpu" in lines[found[1]["line"] - 1]


def test_a_field_that_is_absent_or_merged_in_has_the_line_of_what_holds_it(run):
    merged = CLEAN.replace("  namespaceSelector: {}\n", "  <<: {stopPolicy: None}\n")

    _, (finding,), _ = as_json(run, {"q.yaml": merged})

    assert (finding["field"], finding["line"]) == ("spec.namespaceSelector", 10)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: 1\nb: [2\nc: 3\n", "bad.yaml:3: error: It is cut short or not valid"),
        ("a:\n\tb: 1\n", "(line 2 is indented with a tab)"),
        ("a:\xa01\nb: 2\n", "(line 1 has a no-break space)"),
        ("a: 1\nb: 2\na: 3\nc: 4\n", "bad.yaml:3: error: It repeats the key 'a'"),
        ("a: 1\nb: \x07\n", "bad.yaml:2:"),
        ("a: 1\nb: café\n".encode("latin-1"), "bad.yaml:2: error: It is compressed, cut short, or"),
        (CLEAN.replace(": 8", ": {{ .Values.gpus }}"), "bad.yaml:18: error: It is an unrendered"),
        (
            "{{- if .Values.on }}\n" + CLEAN + "{{- end }}\n",
            "bad.yaml:1: error: It is an unrendered",
        ),
        (CLEAN.replace("[nvidia.com/gpu]", "[${GPU}]"), "bad.yaml:13: error: It is an unrendered"),
    ],
)
def test_a_broken_file_exits_2_with_its_line_after_the_others_are_checked(run, text, said):
    status, found, err = as_json(run, {"a/bad.yaml": text, "b/q.yaml": FAULTY}, ".")

    assert (status, [(finding["rule"], finding["name"]) for finding in found]) == (2, FOUND)
    assert said in err


def test_what_a_broken_file_may_define_is_not_called_missing(run):
    files = {"q.yaml": CLEAN.replace("- name: a100", "- name: h100"), "f.yaml": "a: 1"}
    assert [finding["severity"] for finding in as_json(run, files)[1]] == ["info", "error"]

    files["f.yaml"] = "kind: ResourceFlavor\nmetadata: {name: h100\n"

    assert [finding["severity"] for finding in as_json(run, files)[1]] == ["info", "warning"]


def test_a_path_that_does_not_exist_exits_2(run):
    status, _, err = run("gone.yaml", files={})

    assert (status, err) == (2, "gone.yaml: error: It cannot be read: No such file or directory.\n")


@pytest.mark.parametrize("text", ["", "# Nothing\n", "kind: Namespace\napiVersion: v1\n"])
def test_files_with_no_queue_objects_say_so(run, text):
    status, out, _ = run(files={"other.yaml": text})

    assert status == 0
    assert "other.yaml: no Kueue or Volcano queue objects.\nNothing was checked" in out


def test_a_folder_is_read_without_what_is_no_whole_manifest(run):
    files = {
        "base/q.YML": CLEAN,
        "prod/kustomization.yaml": "patches:\n- path: more.yaml\n",
        "prod/more.yaml": CLEAN.replace("  namespaceSelector: {}\n", ""),
        "chart/templates/web.yaml": "kind: Deployment\nreplicas: {{ .Values.replicas }}\n",
        "tsconfig.json": '{"a": 1, // comment\n}',
        ".git/q.yaml": FAULTY,
        "README.md": "a: [",
    }

    status, out, _ = run(".", "base/q.YML", files=files)

    assert status == 0
    assert out.splitlines() == [
        "prod/more.yaml: skipped, as it is a Kustomize patch: "
        "check the output of `kustomize build`.",
        "2 files with no queue object skipped: tsconfig.json and chart/templates/web.yaml.",
        "Checked 3 objects in 1 file: no findings.",
    ]


def test_an_ignored_rule_neither_shows_nor_fails(run):
    status, out, _ = run("--ignore", "implausible-unit", "q.yaml", files={"q.yaml": FAULTY})

    assert status == 0
    assert out.endswith("1 warning (1 ignored).\n")


def test_a_misspelt_rule_is_refused(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("--ignore", "flavour-unused", "q.yaml", files={})

    assert "Did you mean flavor-unused?" in capsys.readouterr().err


def test_annotations_keep_names_as_text(run):
    odd = FAULTY.replace("name: batch", r'name: "50%\n::error::x"')

    _, out, _ = run("--format", "github", ".", files={"a,b:c.yaml": odd, "bad.yaml": "a: ["})

    error, warning, broken = out.splitlines()
    assert error.startswith("::error file=a%2Cb%3Ac.yaml,line=18,title=implausible-unit::Cluster")
    assert r"title=capability-zero::Queue 50%25\n::error::x, spec.capability.cpu: " in warning
    assert broken.startswith("::error file=bad.yaml,line=2,")


def test_it_reads_standard_input_with_no_database_settings_or_client(tmp_path):
    installed = Installation(
        tmp_path, DATABASE_URL="nonsense", PYTHONPROFILEIMPORTTIME=1, PYTHONIOENCODING="ascii"
    )

    ours, theirs = socket.socketpair()  # As Node gives its children, in place of a pipe.
    with ours:
        ours.sendall(FAULTY.replace("batch", "bätch").encode("utf-16"))

    with theirs:
        done = subprocess.run(
            [sys.executable, installed.bin / "queuedeck", "lint", "-"],
            stdin=theirs,
            env=installed.environment,
            capture_output=True,
            check=False,
        )

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert (done.returncode, done.stdout[:18]) == (1, b"<stdin>:18: error:")
    assert rb"Queue b\xe4tch" in done.stdout
    assert "yaml" in imported
    assert imported.isdisjoint({"django", "kubernetes", "urllib3", "socket"})
    assert not (tmp_path / "home").exists()
