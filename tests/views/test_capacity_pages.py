"""The pages of capacity and of nodes."""

import re
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.html import strip_tags

from dashboard.models import Capacity
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.autoscalers import autoscaler_status
from tests.support.capacity import GPU, H100, gpu_node, mixed_cluster, queues
from tests.support.dumps import load, stamp, workload
from tests.support.nodes import node, pod, taint
from tests.support.waiting import one_queue, page


def words(answer):
    assert answer.status_code == 200
    return " ".join(unescape(strip_tags(answer.text.replace("<", " <"))).split())


def drawn(answer):
    return re.findall(r'<a href="(/nodes/prod/[^"]+)" title="([^"]+)"', answer.text)


def test_the_page_leads_from_quota_to_the_largest_pod_and_sets_broken_nodes_apart(viewer):
    load(*mixed_cluster())

    answer = viewer.get("/capacity/?flavor=h100")

    text = words(answer)
    assert "Quota 40 6 allocated Installed 48 on 6 nodes Usable 24 24 more on nodes that" in text
    assert "Free 17 8 stranded" in text
    assert "Largest pod 6 fragmented · with up to 54 cores and 500 GiB" in text
    assert re.search(
        "r2 14 of 16 GPUs free .* r10 3 of 8 GPUs free .* Cordoned 1 node, 8 GPUs", text
    )
    assert "Tainted example.com/repair:NoSchedule 1 node" in text
    assert [title for _, title in drawn(answer)][:2] == [
        "secret-b: 6 of 8 GPUs free, 2 held outside queues",
        "secret-starved: 8 of 8 GPUs free, 8 stranded",
    ]


def test_unhealthy_gpus_explain_why_the_page_and_the_finding_count_differently(viewer):
    load(*queues(), node("a", 6, labels=H100, capacity={GPU: 8}))

    assert "Installed 6 2 more are unhealthy" in words(viewer.get("/capacity/?flavor=h100"))
    findings = words(viewer.get("/findings/"))
    assert "its nodes have 8 GPUs" in findings
    assert "includes 2 GPUs that they report as unhealthy" in findings


def test_the_list_draws_a_node_that_is_tainted_for_repair_as_unusable(viewer):
    repair = gpu_node("repair", taints=[taint("example.com/repair")])
    load(*queues(), gpu_node("sound"), gpu_node("cordoned", cordoned=True), repair)

    closed = re.findall(r'<tr class="closed">\s*<th.*?>(\w+)</a>', viewer.get("/nodes/").text)

    assert closed == ["cordoned", "repair"]


def test_a_workload_without_a_node_links_to_capacity(member):
    waits = b.workload("waits", requests={GPU: "4"}, admitted_in="cq")
    refused = pod("waits", "", 4, workload=waits, refusal="0/1 nodes are available")
    load(*one_queue(b.quota(8, GPU)), node("a"), pod("stray", "a", 8), waits, refused)

    link = '<a href="/capacity/">See what the nodes have free</a>'
    assert link in page(member, "waits").text


def test_nodes_are_grouped_by_their_topology_and_the_page_says_how_to_read_pods(viewer):
    levels = [{"nodeLabel": name} for name in ("block", "row", "kubernetes.io/hostname")]
    topology = b.kueue_object("Topology", "dc", spec={"levels": levels})
    nodes = [gpu_node(block, labels={"block": block, "row": "1"}) for block in "xy"]
    load(*queues(topologyName="dc"), topology, *nodes)

    text = words(viewer.get("/capacity/?flavor=h100"))

    assert re.search("x / 1 at most 8 of 8 GPUs free .* y / 1 at most 8 of", text)
    assert "Free at most 16" in text
    assert "readPods" in text


def test_many_nodes_cost_no_more_queries_and_little_html(viewer):
    def page_of(size):
        nodes = [gpu_node(f"n{n}", labels={"rack": f"r{n // 16}"}) for n in range(size)]
        load(*queues(), *nodes, pod("stray", "n0", 1))
        with CaptureQueriesContext(connection) as queries:
            return viewer.get("/capacity/?flavor=h100"), len(queries)

    (small, few), (large, many) = page_of(2), page_of(320)

    assert (len(drawn(large)), many) == (320, few)
    assert large.text.count('tabindex="-1"></a>') == 320  # Each rack's link leads to a list.
    assert len(large.content) - len(small.content) < 320 * 140


@pytest.mark.parametrize("size", [1, 60])
def test_names_labels_and_taints_stay_text(viewer, size):
    odd = '"><b id=x>&/'
    nodes = [gpu_node(f"{odd}{n}", labels={"rack": odd}) for n in range(size)]
    load(*queues(), *nodes, gpu_node("z", taints=[taint(odd)]), pod("stray", f"{odd}0", 1))

    answer = viewer.get("/capacity/")
    node_page = viewer.get(drawn(answer)[0][0])

    assert f"{odd}0 Node" in words(node_page)
    for html in (answer.text, node_page.text, viewer.get("/nodes/").text):
        assert "<b id=x>" not in html


def test_a_node_and_a_workload_link_to_each_other(viewer):
    load(*mixed_cluster())
    train = f"/workloads/prod/{workload('train').uid}/"

    node_page = viewer.get("/nodes/prod/secret-cordoned/")

    assert f'href="{train}"' in node_page.text
    assert "It takes no new pods of the queues. Cordoned." in words(node_page)
    assert "Outside any queue" in words(viewer.get("/nodes/prod/secret-b/"))
    assert 'href="/nodes/prod/secret-a/"' in viewer.get(train).text
    assert viewer.get("/search/?search=secret-down&go=1").url == "/nodes/prod/secret-down/"


def test_a_member_sees_their_totals_and_no_node_or_pod(member):
    load(*mixed_cluster())
    pages = (
        "/capacity/",
        "/nodes/",
        "/search/?search=cordoned",
        f"/workloads/prod/{workload('train').uid}/",
    )

    for url in (*pages, f"/capacity/?at={stamp(0)}", "/capacity/?group=rack"):
        assert "secret" not in member.get(url).text, url
    assert "Usable 24" in words(member.get("/capacity/"))
    assert member.get("/nodes/prod/secret-a/").status_code == 404


def test_the_cascade_and_a_queue_link_to_capacity_where_quota_exceeds_the_nodes(viewer):
    load(*mixed_cluster())

    assert re.search('href="/capacity/[^>]*>only 24 usable<', viewer.get("/").text)
    queue_page = viewer.get("/cluster-queues/prod/kueue/research/")
    assert "can get quota and find no node. See capacity" in words(queue_page)


@pytest.mark.parametrize(("size", "can_grow"), [(1, True), (2, False)])
def test_only_an_autoscaler_below_its_maximum_may_add_nodes(viewer, size, can_grow):
    load(*mixed_cluster(), autoscaler_status((size, 2)))

    text = words(viewer.get("/cluster-queues/prod/kueue/research/"))

    assert ("An autoscaler may add some" in text) == can_grow


def test_volcano_and_a_cluster_without_nodes_have_the_page_too(viewer):
    load(*v.two_teams())
    load(
        b.flavor("h100", nodeLabels=H100),
        b.cluster_queue("q", b.quota(4, GPU, "h100")),
        cluster="bare",
    )

    assert re.search(
        "All nodes Volcano .* Quota 16 7 allocated Installed 16",
        words(viewer.get("/capacity/?cluster=prod")),
    )
    assert "Only quota is shown. Nodes are unknown" in words(viewer.get("/capacity/?cluster=bare"))


def test_a_dump_that_an_earlier_release_loaded_says_why_it_has_no_capacity(viewer, member):
    cluster = load(*queues())
    Capacity.objects.all().delete()
    cluster.kinds = {key: state for key, state in cluster.kinds.items() if "/Pod" not in key}
    cluster.save()

    for client in (viewer, member):
        assert "once the dump is loaded again" in words(client.get("/capacity/"))
