"""The capacity plugin's sums. The nodes count as one pool."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal

from dashboard.demo.volcano.jobs import Job
from dashboard.demo.volcano.organisation import NODES, QUEUES, ROOT, Amounts, children, path
from dashboard.demo.volcano.quotas import Quota
from dashboard.domain.quantity import ENDLESS

_TOTAL = sum(map(Counter, NODES.values()), Counter[str]())
_OVERCOMMIT = 1.2


class Ledger:
    """A queue's amounts include those of the queues below it."""

    def __init__(self) -> None:
        self.allocated = {name: Counter[str]() for name in QUEUES}
        self._minimums = {name: Counter[str]() for name in QUEUES}  # Of Inqueue and Running gangs.
        self._inqueue = Counter[str]()
        self._quotas: Mapping[str, Quota] = {}
        self._caps: dict[tuple[str, str], Decimal] = {}

    def set_quotas(self, quotas: Mapping[str, Quota]) -> None:
        if quotas != self._quotas:
            self._quotas = quotas
            self._caps = {
                (name, key): self._real_cap(name, key) for name in QUEUES for key in _TOTAL
            }

    def share(self, name: str) -> float:
        used, deserved = self.allocated[name], self._quotas[name].deserved
        return max((used[key] / float(each) for key, each in deserved.items() if each), default=1)

    def may_enqueue(self, job: Job) -> bool:
        minimum = job.requests(job.needed)
        return self._is_under_caps(self._minimums, job.queue, minimum) and all(
            self.allocated[ROOT][key] + self._inqueue[key] + amount <= _TOTAL[key] * _OVERCOMMIT
            for key, amount in minimum.items()
        )

    def has_quota(self, job: Job, pods: int) -> bool:
        return self._is_under_caps(self.allocated, job.queue, job.requests(pods))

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

    def _is_under_caps(self, used: dict[str, Counter[str]], queue: str, more: Amounts) -> bool:
        return all(
            used[name][resource] + amount <= self._caps[name, resource]
            for name in path(queue)[:-1]  # The nodes limit the root.
            for resource, amount in more.items()
        )

    def _real_cap(self, name: str, resource: str) -> Decimal:
        """Its capability, within what its siblings' guarantees leave of its parent's."""
        if name == ROOT:
            return Decimal(_TOTAL[resource])
        own = self._quotas[name].capability.get(resource, ENDLESS)
        if not own and resource in ("cpu", "memory"):  # Of these, 0 is no limit.
            own = ENDLESS
        parent = QUEUES[name].parent
        siblings = (self._quotas[each] for each in children(parent) if each != name)
        promised = sum(each.guarantee.get(resource, 0) for each in siblings)
        return min(own, self._real_cap(parent, resource) - promised)
