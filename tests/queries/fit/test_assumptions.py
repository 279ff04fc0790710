"""Tests what the fit check says that it counts, and what it takes for granted."""

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, queue
from tests.support.fit import check, fit, job, kueue_release, template
from tests.support.pages import text
from tests.support.waiting import one_queue


def test_it_gives_the_requests_as_written_and_as_kueue_counts_them(member):
    rule = {"input": "example.com/slot", "strategy": "Replace", "outputs": {"cpu": "2"}}
    resources = {"transformations": [rule], "excludeResourcePrefixes": ["rdma/"]}
    load(*one_queue(b.quota(99)), kueue_release("v0.19.2"), b.kueue_config_map(resources=resources))
    requests = {"cpu": 1, "example.com/slot": 2, "rdma/ib": 1}

    answer = fit(member, 1, pods=3, requests=requests)
    form = {"queue": queue("ours/main").pk, "pods": 3, "more": "cpu=1, example.com/slot=2"}

    assert answer["requests"] == {"cpu": 3, "example.com/slot": 6, "rdma/ib": 3}
    assert answer["counted_requests"] == {"cpu": 15}
    assert "Its queue is charged 15" in text(member.get("/fit/", form))


def test_every_replica_of_a_deployment_is_counted(member):
    load(*one_queue(b.quota(99)))

    answer = check(member, job("apps/v1", "Deployment", {"replicas": 4, "template": template(2)}))

    assert answer["counted_requests"] == {"cpu": 8}


@pytest.mark.parametrize(
    ("spec", "words"),
    [({}, "The nodes have room"), ({"topologyName": "racks"}, "close enough together")],
)
def test_a_start_under_kueue_assumes_nodes(member, spec, words):
    load(
        b.kueue_object("ResourceFlavor", "nodes", spec=spec),
        b.kueue_object("Topology", "racks", spec={"levels": [{"nodeLabel": "rack"}]}),
        b.cluster_queue("cq", b.quota(4, flavor="nodes")),
        b.local_queue("ours", "main", "cq"),
    )

    answer = fit(member, 1)

    assert (answer["outcome"], answer["notes"]) == ("starts", [])
    assert words in " ".join(answer["assumptions"])


def test_a_start_under_volcano_says_that_its_plugins_are_unknown(admin):
    load(v.node(), v.queue("root"), v.queue("q"))

    assert "plugins could not be read" in str(check(admin, v.vcjob("new", "q"))["assumptions"])


def test_the_page_takes_the_namespace_of_a_volcano_job(admin):
    load(v.config_map(), v.node(), v.queue("root"), v.queue("q"), v.resource_quota("pods", 0))
    form = {"queue": queue("q").pk, "cpu": 1}

    assert "Starts now" in text(admin.get("/fit/", form))
    assert (
        "ResourceQuota" in admin.get("/fit/", form | {"namespace": "ours"}).context["answer"].text
    )


def test_the_page_refuses_a_namespace_that_is_not_the_local_queues(member, busy):
    page = member.get("/fit/", {"queue": queue("ours/main").pk, "cpu": 1, "namespace": "theirs"})

    assert page.status_code == 400
    assert "takes jobs only from ours" in page.text
