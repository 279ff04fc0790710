"""`load` takes nodes and pods, and never takes some of the pods for all."""

import json

import pytest
from django.core.management import call_command

from dashboard.collect.dumps import dump_commands
from dashboard.models import Cluster, Node, Pod
from dashboard.models.nodes import cluster_nodes, why_unknown
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.autoscalers import autoscaler_status
from tests.support.dumps import as_list

pytestmark = pytest.mark.django_db

OURS = b.workload("train", admitted_in="main")
QUEUES = [b.flavor(), b.cluster_queue("main", b.quota(8)), b.local_queue("ours", "main", "main")]
HARDWARE = [n.node("a"), n.pod("train-0", "a", 4, workload=OURS)]


@pytest.fixture
def run(tmp_path):
    """Load each list of objects as a file, and return the first scheduler's installation."""

    def load(*files, flags=()):
        paths = [tmp_path / f"{index}.json" for index in range(len(files))]
        for path, objects in zip(paths, files, strict=True):
            path.write_text(json.dumps(as_list(objects)))
        call_command("load", *paths, "--cluster", "prod", *flags)
        return Cluster.objects.get().installations[0]

    return load


def test_nodes_and_pods_may_be_in_a_file_of_their_own_and_are_counted_once(run, capsys):
    kueue = run(HARDWARE, [*QUEUES, OURS], [v.queue("team")])

    assert cluster_nodes(kueue).by_name["a"].free[b.GPU] == 4
    printed = capsys.readouterr().out
    assert (printed.count("1 nodes"), printed.count("1 pods")) == (1, 1)


def test_the_config_maps_of_the_scheduler_and_the_autoscaler_share_a_line(run, capsys):
    run([v.queue("team"), v.config_map(), autoscaler_status()])

    lines = capsys.readouterr().out.splitlines()
    assert [line.strip() for line in lines if "configmaps" in line] == ["2 configmaps"]


def test_a_kueue_dump_with_no_nodes_leaves_them_unknown(run):
    kueue = run([*QUEUES, OURS])

    assert not cluster_nodes(kueue)
    assert "`kubectl get nodes,pods -A -o json`" in why_unknown(kueue)


def test_an_earlier_dumps_nodes_stay_but_its_pods_do_not(run, capsys):
    run([*QUEUES, OURS, *HARDWARE])

    nodes = cluster_nodes(run([*QUEUES, OURS]))

    assert (list(nodes.by_name), nodes.knows_pods, Pod.objects.count()) == (["a"], False, 0)
    assert "The dump has no nodes, so those of an earlier dump" in capsys.readouterr().err


def test_pods_stay_while_their_workloads_do(run):
    run([*QUEUES, OURS, *HARDWARE])

    assert cluster_nodes(run(QUEUES, flags=["--kinds", "clusterqueues"])).knows_pods


def test_a_volcano_dump_with_no_nodes_has_none(run):
    run([v.queue("team"), n.node("a")])
    run([v.queue("team")])

    assert not Node.objects.exists()


def test_the_nodes_in_kueues_dump_are_volcanos_too(run):
    run([v.queue("team"), n.node("a")])
    run([*QUEUES, n.node("a"), n.node("b")])

    assert Cluster.objects.get().setups["volcano"].capacity[b.GPU] == 16


def with_kubelet(node):
    node["status"]["images"] = [{"names": ["example.com/kube-proxy:1"]}]
    return node


@pytest.mark.parametrize(
    "sign",
    [
        b.workload("other", "theirs", admitted_in="main"),
        b.cluster_queue("busy", b.quota(8), status={"admittedWorkloads": 2}),
        with_kubelet(n.node("b")),
    ],
)
def test_one_namespaces_pods_do_not_make_nodes_look_empty(run, capsys, sign):
    objects = [*QUEUES, OURS, *HARDWARE, sign]

    assert not cluster_nodes(run(objects)).knows_pods

    advice = capsys.readouterr().err.split("pods stay unknown")[1]
    assert cluster_nodes(run(objects, flags=advice.split("`")[1].split())).knows_pods


def test_the_suggested_commands_name_no_kind_that_a_cluster_may_lack():
    assert dump_commands().count(",nodes,pods,") == 2
    assert not {"resourceslices", "deviceclasses", "resourceclaims"} & {*dump_commands().split(",")}
