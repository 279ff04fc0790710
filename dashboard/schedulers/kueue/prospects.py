"""How Kueue would take in a new workload: on which flavors, and at whose cost."""

from collections.abc import Iterator, Sequence

from dashboard.domain.explanations import Holder, Prospect
from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import Admission
from dashboard.domain.units import say_all
from dashboard.domain.workloads import Claim
from dashboard.schedulers.kueue.fitting import Amounts, Need, Offer, has_room
from dashboard.schedulers.kueue.preemption import Preemption
from dashboard.schedulers.kueue.shortage import Budget
from dashboard.schedulers.protocol import Inventory


def prospect(
    claim: Claim,
    priority: int,
    offer: Offer,
    budget: Budget,
    holders: Sequence[Holder],
    inventory: Inventory,
) -> Prospect | None:
    queue = budget.queue
    admission = queue.admission or Admission()

    def preemption(asked: Amounts) -> Preemption:
        return Preemption(queue, priority, asked, budget.pool, inventory.queues)

    def choose(need: Need, taken: Amounts) -> str | None:
        ways: list[tuple[bool, bool, int, int, str]] = []
        for flavor in need.suiting:
            asked = {slot: each + taken.get(slot, ZERO) for slot, each in need.on(flavor).items()}
            preempts = not has_room(asked, {}, budget.available)
            attempt = preemption(asked)
            victims = attempt.victims(holders) if preempts else []
            if preempts and not victims:
                continue
            borrows = attempt.reach(victims)
            hurts_own = any(each.cluster_queue == queue.name for each in victims)
            ways.append((preempts, hurts_own, borrows, len(ways), flavor))
            if (admission.preempts_first or not preempts) and not (
                borrows and admission.avoids_borrowing
            ):
                return flavor
        return min(ways)[-1] if ways else None

    def assign(needs: Sequence[Need]) -> Amounts | None:
        """If a later pod set finds no room, the earlier ones go on to their next flavors."""
        taken: Amounts = {}
        again, has_more = list(needs), False
        for place, need in enumerate(needs):
            if (flavor := choose(need, taken)) is None:
                return assign(again) if has_more else None
            add_into(taken, need.on(flavor))
            if later := need.suiting[need.suiting.index(flavor) + 1 :]:
                again[place], has_more = need._replace(flavors=dict.fromkeys(later)), True
        return taken

    whole, smallest = (offer.needs(claim, smallest=each) for each in (False, True))
    for needs in [whole] if whole == smallest else [whole, smallest]:
        if (taken := assign(needs)) is None:
            continue
        preempts = not has_room(taken, {}, budget.available)
        evicted = preemption(taken).victims(holders) if preempts else []
        if evicted or not preempts:
            flavors = list(dict.fromkeys(flavor or "" for flavor, _ in taken))
            notes = _notes(admission, needs is not whole, any(map(offer.topology, flavors)))
            return Prospect(flavors, preempts, [each.uid for each in evicted], list(notes))
    return None


def _notes(admission: Admission, is_partial: bool, has_topology: bool) -> Iterator[str]:
    if is_partial:
        yield "It would start with fewer pods than it asks for."
    if admission.checks:
        yield f"It would get its quota, and start once it has passed {say_all(admission.checks)}."
    if has_topology:
        yield "It also needs free nodes that are close enough together, which only Kueue knows."
