"""Sets up the queues `a`, `b` and `c`, with 100 GPUs each, on a fake cluster of a scheduler."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act, closing_policies, edit
from tests.support.fake_cluster import FakeCluster

NAMES = ("a", "b", "c")
PRIORITIES = {"low": 1, "normal": 2, "high": 3}
_CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"


class _Queues:
    def __init__(self, fake, client):
        self.fake, self.client = fake, client

    def url(self, name):
        return f"/api/v1/cluster-queues/prod/{self.scheduler}/{name}/"

    def ask(self, name, action, **fields):
        return act(self.client, self.url(name), action, **fields)

    def do(self, name, action, **fields):
        """Return the URL of the audit entry."""
        answer = self.ask(name, action, **fields)
        assert answer.status_code in (200, 202), answer.content
        return answer.json()["audit"]["url"]

    def move(self, giver, taker, amount, **fields):
        return self.do(giver, "move", resource=b.GPU, to=taker, amount=str(amount), **fields)

    def set_quota(self, name, amount, **fields):
        return self.do(name, "set-quota", resource=b.GPU, nominal=str(amount), **fields)

    def quotas(self):
        return tuple(map(self.quota, NAMES))

    def _object(self, name):
        return self.fake.store.get(self.kind, "", name)


class KueueQueues(_Queues):
    """The namespace `ours` has the local queue `main`, which leads to `a`."""

    scheduler, kind = "kueue", "ClusterQueue"
    local_url = "/api/v1/local-queues/prod/kueue/ours/main/"

    @staticmethod
    def objects():
        queues = [b.cluster_queue(name, b.quota(100, b.GPU), cohort="all") for name in NAMES]
        local = [b.local_queue("ours", "main", "a"), b.local_queue("theirs", "b", "b")]
        return [b.flavor(), *queues, *local, *closing_policies()]

    def quota(self, name):
        return int(self._gpu_quota(self._object(name))["nominalQuota"])

    def is_paused(self, name):
        return self._object(name)["spec"]["stopPolicy"] != "None"

    def is_closed(self, name):
        queue = self._object(name) or self.fake.store.get("LocalQueue", "ours", name)
        return "queuedeck/closed" in queue["metadata"].get("labels", {})

    def edit_quota(self, name, amount, field="nominalQuota"):
        edit(
            self.fake, self.kind, name, lambda queue: self._gpu_quota(queue).update({field: amount})
        )

    def resume_by_hand(self, name):
        edit(self.fake, self.kind, name, lambda queue: queue["spec"].update(stopPolicy="None"))

    def hold_gpus(self, name, count):
        """Have one running job hold this many GPUs in the queue. With 0, no job runs there."""
        if job := self.fake.store.get("Workload", "ours", f"job-in-{name}"):
            self.fake.store.delete(job)
        if count:
            self.fake.put(b.workload(f"in-{name}", requests={b.GPU: str(count)}, admitted_in=name))

    def submit_job(self):
        """Submit `ours/waiting` in the class `low`. Its Workload follows the Job's label."""
        metadata = {"namespace": "ours", "name": "waiting", "uid": "1"}
        self.fake.put(
            *(
                b.kueue_object("WorkloadPriorityClass", name, value=PRIORITIES[name])
                for name in PRIORITIES
            ),
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata},
            b.workload("waiting", priority=1, priorityClassRef={"name": "low"}),
        )
        self.fake.faults["/jobs/waiting?"] = self._follow_label

    def job(self):
        spec = self.fake.store.get("Workload", "ours", "job-waiting")["spec"]
        return {"active": spec.get("active", True), "class": spec["priorityClassRef"]["name"]}

    def _follow_label(self, handler, proceed):
        if handler.command == "PATCH" and "dryRun" not in handler.path:
            (name,) = json.loads(handler.body)["metadata"]["labels"].values()
            spec = {"priority": PRIORITIES[name], "priorityClassRef": {"name": name}}
            edit(self.fake, "Workload", "job-waiting", lambda job: job["spec"].update(spec), "ours")
        proceed()

    @staticmethod
    def _gpu_quota(queue):
        return queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]


class VolcanoQueues(_Queues):
    """The queues are children of `all`. A closed `c` stays Closing, as if it had a PodGroup."""

    scheduler, kind = "volcano", "Queue"
    parent_url = "/api/v1/cohorts/prod/volcano/all/"

    def __init__(self, fake, client):
        super().__init__(fake, client)
        fake.faults["/commands"] = self._carry_out

    @staticmethod
    def objects():
        leaves = [v.queue(name, "all", deserved={b.GPU: "100"}) for name in NAMES]
        parent = v.queue("all", deserved={b.GPU: "1000"})
        return [v.config_map(), v.node(**{b.GPU: "2000"}), v.queue("root"), parent, *leaves]

    def quota(self, name):
        return int(self._unpaused_spec(name)["deserved"][b.GPU])

    def is_paused(self, name):
        return (self._object(name)["spec"].get("capability") or {}).get("cpu") == "1m"

    def is_closed(self, name):
        return self._object(name)["status"]["state"] != "Open"

    def edit_quota(self, name, amount):
        deserved = {"deserved": {b.GPU: str(amount)}}
        edit(self.fake, self.kind, name, lambda queue: queue["spec"].update(deserved))

    def resume_by_hand(self, name):
        spec = {"parent": "all", "deserved": self._unpaused_spec(name)["deserved"]}

        def resume(queue):
            queue["spec"] = spec
            queue["metadata"].get("annotations", {}).pop("queuedeck/paused-spec", None)

        edit(self.fake, self.kind, name, resume)

    def hold_gpus(self, name, count):
        held = {b.GPU: str(count)}
        edit(self.fake, self.kind, name, lambda queue: queue["status"]["allocated"].update(held))

    def submit_job(self):
        """Submit `ours/waiting` in the class `low`. Its PodGroup follows the vcjob's class."""
        job = v.vcjob("waiting", "a", "Pending", priorityClassName="low")
        classes = (v.priority_class(name, value) for name, value in PRIORITIES.items())
        self.fake.put(*classes, *v.with_group(job, "Pending", priorityClassName="low"))

        def follow(handler, proceed):
            if handler.command == "PATCH" and "dryRun" not in handler.path:
                self.fake.put(v.with_group(job, "Pending", **json.loads(handler.body)["spec"])[1])
            proceed()

        self.fake.faults["/jobs/waiting?"] = follow

    def job(self):
        spec = self.fake.store.get("Job", "ours", "waiting")["spec"]
        return {"active": True, "class": spec["priorityClassName"]}

    def _unpaused_spec(self, name):
        queue = self._object(name)
        saved = queue["metadata"].get("annotations", {}).get("queuedeck/paused-spec")
        return json.loads(saved) if saved and not queue["spec"].get("deserved") else queue["spec"]

    @contextmanager
    def controller_down(self, loses_commands=False):
        """Accept Commands, but carry them out only after the block."""
        commands = []
        self.fake.faults["/commands"] = lambda handler, proceed: (
            commands.append(SimpleNamespace(body=handler.body, path=handler.path)),
            proceed(),
        )
        yield
        self.fake.faults["/commands"] = self._carry_out
        for command in () if loses_commands else commands:
            self._carry_out(command, lambda: None)

    def _carry_out(self, handler, proceed):
        """Do what Volcano's queue controller does, by its queue_controller_action.go."""
        command = json.loads(handler.body)
        name, closes = command["target"]["name"], command["action"] == "CloseQueue"
        if "dryRun" not in handler.path and closes != self.is_closed(name):
            self._set_state(name, closes, by_parent=False)
            for child in NAMES if name == "all" else ():
                annotations = self._object(child)["metadata"].get("annotations", {})
                follows = annotations.get(_CLOSED_BY_PARENT) == "true"
                if (closes and not self.is_closed(child)) or (follows and not closes):
                    self._set_state(child, closes, by_parent=closes)
        proceed()

    def _set_state(self, name, closes, by_parent):
        def change(queue):
            closed = "Closing" if name == "c" else "Closed"
            queue["status"]["state"] = closed if closes else "Open"
            annotations = queue["metadata"].setdefault("annotations", {})
            annotations[_CLOSED_BY_PARENT] = str(by_parent).lower()

        edit(self.fake, self.kind, name, change)


KINDS = {"kueue": KueueQueues, "volcano": VolcanoQueues}


@contextmanager
def three_queues(scheduler, client, settings, folder):
    with FakeCluster(KINDS[scheduler].objects(), [scheduler]) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(folder))
        settings.SERVED_CONTEXTS = ["prod"]
        fake.poll()
        yield KINDS[scheduler](fake, client)
