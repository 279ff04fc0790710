"""A server that says Retry-After is asked again for the same thing, within bounds."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from dashboard.kube import discovery, sync
from dashboard.kube.errors import KubeError, NoAnswer, Throttled
from dashboard.models import Cluster, Workload
from tests.support import builders as b
from tests.support.dumps import workload
from tests.support.fake_cluster import hang, refuse, retry_after
from tests.support.processes import until


def at_first(fault):
    count = itertools.count()
    return lambda handler, proceed: proceed() if next(count) else fault(handler, proceed)


def drop(handler, proceed):
    raise ConnectionError


@pytest.fixture
def client(fake):
    with Cluster(context="prod").connect(budget=50) as client:
        yield client


@pytest.mark.parametrize("code", [429, 503])
def test_a_first_sync_goes_on_from_the_page_that_was_throttled(fake, monkeypatch, code):
    monkeypatch.setattr(sync, "PAGE_SIZE", 2)
    fake.put(*(b.workload(f"w{number}") for number in range(15)))
    count, throttle = itertools.count(1), retry_after(0, code)
    fake.faults["/workloads?limit"] = lambda handler, proceed: (
        proceed() if next(count) % 8 else throttle(handler, proceed)
    )

    assert (fake.poll().error, Workload.objects.count()) == ("", 20)

    pages = fake.asked("/workloads?limit")
    assert (len(pages), len(set(pages)), pages[7]) == (11, 10, pages[8])


@pytest.mark.parametrize("request_line", ["GET /apis", "queuedeck-probe", "watch=true"])
@pytest.mark.parametrize("fault", [retry_after(0), drop], ids=["429", "dropped"])
def test_every_read_of_a_poll_is_sent_again(fake, request_line, fault):
    fake.poll()
    fake.store.delete(b.workload("waiting"))
    fake.faults[request_line] = at_first(fault)

    cluster = fake.poll()

    assert (cluster.error, cluster.warnings, workload("waiting").state) == ("", [], "deleted")


def test_a_first_poll_does_not_wait_for_a_cache_that_is_filling(fake):
    fake.faults["workloads?resourceVersion=0"] = retry_after(1)

    assert (fake.poll().error, len(fake.asked("workloads?resourceVersion=0"))) == ("", 1)


def test_it_waits_for_as_long_as_it_is_told(fake, client, monkeypatch):
    waits = []
    monkeypatch.setattr(client._closed, "wait", waits.append)
    fake.faults["/version"] = at_first(retry_after(7))

    assert (discovery.server_version(client), waits) == ("v1.34.0-simulated", [7])


@pytest.mark.parametrize(
    ("fault", "budget", "requests"),
    [
        pytest.param(retry_after(0), 300, 11, id="ten retries"),
        pytest.param(retry_after(30), 20, 1, id="beyond the budget"),
        pytest.param(retry_after(61), 300, 1, id="over a minute"),
        pytest.param(retry_after("soon"), 300, 1, id="no number"),
        pytest.param(refuse(429), 300, 1, id="no header"),
    ],
)
def test_it_gives_up_and_says_that_the_server_is_busy(fake, fault, budget, requests):
    fake.faults["/version"] = fault

    with Cluster(context="prod").connect(budget) as client, pytest.raises(Throttled):
        discovery.server_version(client)

    assert len(fake.requests) == requests


@pytest.mark.parametrize(
    ("fault", "requests"),
    [(retry_after(0), 11), (retry_after(0, 503), 1), (drop, 1)],
    ids=["429", "503", "dropped"],
)
def test_a_write_is_repeated_only_if_the_server_has_done_nothing(fake, client, fault, requests):
    fake.faults["PATCH"] = fault

    with pytest.raises(KubeError):
        client.write("PATCH", "/api/v1/namespaces/ours", {}, {}, "application/merge-patch+json")

    assert len(fake.requests) == requests


def test_closing_the_client_ends_a_wait(fake):
    fake.faults["/version"] = retry_after(59)

    with ThreadPoolExecutor() as pool:
        with Cluster(context="prod").connect(budget=300) as client:
            reading = pool.submit(discovery.server_version, client)
            until(lambda: fake.requests)

        assert isinstance(reading.exception(30), NoAnswer)
    assert len(fake.requests) == 1


def test_a_short_budget_also_bounds_a_silence(fake):
    fake.faults["/version"] = hang

    with Cluster(context="prod").connect(0.5) as client, pytest.raises(NoAnswer, match=r"0\.5 s"):
        discovery.server_version(client)
