"""The rules are those that the recordings `close-open`, `hierarchy` and `weights` show."""

from collections import Counter
from datetime import timedelta

import pytest

from dashboard.demo.volcano.controller import VolcanoController
from tests.support.dumps import START

GPU = "nvidia.com/gpu"


class Volcano(VolcanoController):
    def __init__(self, today=START):
        super().__init__(today - timedelta(days=4), today)
        self.now = today
        self.wait(seconds=0)

    def wait(self, **length):
        self.now += timedelta(**length)
        self.run_until(self.now)

    def command(self, action, name, **fields):
        target = {"kind": "Queue", "name": name}
        metadata = {"namespace": "default", "name": "one"}
        self.store.put(
            {"kind": "Command", "metadata": metadata, "action": action, "target": target} | fields
        )
        self.wait(seconds=1)

    def named(self, kind):
        return {manifest["metadata"]["name"]: manifest for manifest in self.store.all(kind)[0]}

    def states(self, *names):
        queues = self.named("Queue")
        return [queues[name]["status"]["state"] for name in names or queues]

    def phases(self, queue):
        groups = self.named("PodGroup").items()
        return {name: it["status"]["phase"] for name, it in groups if it["spec"]["queue"] == queue}


@pytest.fixture
def volcano():
    return Volcano()


def test_a_shut_queue_takes_and_starts_nothing_and_is_closing_while_it_has_a_pod_group(volcano):
    before = volcano.phases("perception")
    assert set(before.values()) > {"Running"}

    volcano.command("CloseQueue", "perception")

    assert volcano.named("Command") == {}
    assert volcano.phases("perception") == before
    for _ in range(24):
        now = volcano.phases("perception")
        assert now.items() <= before.items()
        assert volcano.states("perception") == ["Closing" if now else "Closed"]
        volcano.wait(hours=1)
    assert volcano.states("perception") == ["Closed"]

    volcano.command("OpenQueue", "perception")
    volcano.wait(hours=6)

    assert volcano.states("perception") == ["Open"]
    assert "Running" in volcano.phases("perception").values()


def test_a_completed_pod_keeps_its_queue_closing(volcano):
    volcano.wait(days=3)

    assert list(volcano.phases("mapping").values()) == ["Completed"]
    assert volcano.states("mapping") == ["Closing"]


def test_a_parent_closes_its_children_and_reopens_only_those(volcano):
    family = "science", "climate", "astronomy"

    def annotations():
        queues = [volcano.named("Queue")[name]["metadata"] for name in family]
        return [
            metadata.get("annotations", {}).get("volcano.sh/closed-by-parent")
            for metadata in queues
        ]

    volcano.command("CloseQueue", "science")
    volcano.command("OpenQueue", "climate")

    assert volcano.states(*family) == ["Closed", "Closing", "Closed"]
    assert annotations() == [None, "true", None]

    volcano.command("OpenQueue", "science")

    assert volcano.states(*family) == ["Open", "Open", "Closed"]
    assert annotations() == ["false", "false", None]


def test_a_command_that_makes_no_sense_is_deleted_and_does_nothing(volcano):
    before = volcano.states()

    volcano.command("CloseQueue", "root")
    volcano.command("CloseQueue", "missing")
    volcano.command("CloseQueue", ["climate"])
    volcano.command("CloseQueue", "climate", target=None)
    volcano.command("PauseQueue", "climate")

    assert (volcano.states(), volcano.named("Command")) == (before, {})


def test_allocated_adds_up_the_placed_pods_below_a_queue_and_stays_within_its_caps(volcano):
    for _ in range(48):
        volcano.wait(hours=1)
        queues, placed = volcano.named("Queue"), Counter()
        for group in volcano.named("PodGroup").values():
            spec, pods = group["spec"], group["status"].get("running", 0)
            assert not 0 < pods < spec["minMember"]
            name = spec["queue"]
            while name:
                placed[name] += pods * int(spec["minResources"].get(GPU, 0)) // spec["minMember"]
                name = queues[name]["spec"].get("parent")

        for name, queue in queues.items():
            cap = int(queue["spec"].get("capability", {}).get(GPU, 12 * 8))
            assert int(queue["status"]["allocated"].get(GPU, 0)) == placed[name] <= cap


def test_a_finished_vcjob_stays_but_loses_its_pod_group(volcano):
    groups = volcano.named("PodGroup")

    has_group = {
        (job["status"]["state"]["phase"], f"{name}-{job['metadata']['uid']}" in groups)
        for name, job in volcano.named("Job").items()
    }

    assert has_group - {("Failed", False)} == {
        ("Pending", True),
        ("Running", True),
        ("Completed", False),
    }


def test_it_opens_on_the_same_scene_at_any_time_of_day(volcano):
    later = Volcano(START + timedelta(hours=31))

    assert later.phases("perception") == volcano.phases("perception") != {}
