"""The capacity plugin's sums. The nodes count as one pool."""

from collections import Counter
from functools import cache
from math import inf

from dashboard.demo.volcano.jobs import Job
from dashboard.demo.volcano.organisation import NODES, QUEUES, ROOT, Amounts, children, path

_TOTAL = sum(map(Counter, NODES.values()), Counter[str]())
_OVERCOMMIT = 1.2


@cache
def _real_cap(name: str, resource: str) -> float:
    """Its capability, within what its siblings' guarantees leave of its parent's."""
    if name == ROOT:
        return inf
    queue = QUEUES[name]
    siblings = (QUEUES[each] for each in children(queue.parent) if each != name)
    promised = sum(each.guarantee.get(resource, 0) for each in siblings)
    return min(queue.capability.get(resource, inf), _real_cap(queue.parent, resource) - promised)


class Ledger:
    """A queue's amounts include those of the queues below it."""

    def __init__(self) -> None:
        self.allocated = {name: Counter[str]() for name in QUEUES}
        self._minimums = {name: Counter[str]() for name in QUEUES}  # Of Inqueue and Running gangs.
        self._inqueue = Counter[str]()

    def share(self, name: str) -> float:
        used = self.allocated[name]
        return max((used[key] / each for key, each in QUEUES[name].deserved.items()), default=1)

    def may_enqueue(self, job: Job) -> bool:
        minimum = job.requests(job.needed)
        return _is_under_caps(self._minimums, job.queue, minimum) and all(
            self.allocated[ROOT][key] + self._inqueue[key] + amount <= _TOTAL[key] * _OVERCOMMIT
            for key, amount in minimum.items()
        )

    def has_quota(self, job: Job, pods: int) -> bool:
        return _is_under_caps(self.allocated, job.queue, job.requests(pods))

    def nodes_lack(self, job: Job, pods: int) -> str:
        """A resource that they are short of, if there is one."""
        used, asked = self.allocated[ROOT], job.requests(pods)
        return next((key for key in asked if used[key] + asked[key] > _TOTAL[key]), "")

    def count(self, job: Job, sign: int) -> None:
        """Adds the job as it stands, or takes it out."""
        if job.phase not in ("Inqueue", "Running"):
            return
        minimum = job.requests(sign * job.needed)
        if job.phase == "Inqueue":
            self._inqueue.update(minimum)
        for name in path(job.queue):
            self._minimums[name].update(minimum)
            self.allocated[name].update(job.requests(sign * job.placed), pods=sign * job.placed)


def _is_under_caps(used: dict[str, Counter[str]], queue: str, more: Amounts) -> bool:
    return all(
        used[name][resource] + amount <= _real_cap(name, resource)
        for name in path(queue)
        for resource, amount in more.items()
    )
