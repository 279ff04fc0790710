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
    queue, trees = budget.queue, budget.pool.trees
    admission = queue.admission or Admission()

    def victims(asked: Amounts) -> list[Holder]:
        return Preemption(queue, priority, asked, budget.pool, inventory.queues).victims(holders)

    def choose(need: Need, taken: Amounts) -> Amounts | None:
        ways: list[tuple[bool, bool, int, str]] = []
        for flavor in need.suiting:
            asked = {slot: each + taken.get(slot, ZERO) for slot, each in need.on(flavor).items()}
            preempts = not has_room(asked, {}, budget.available)
            if preempts and not victims(asked):
                continue
            borrows = not has_room(asked, {}, lambda slot: -trees[slot].excess(queue.key))
            ways.append((preempts, borrows, len(ways), flavor))
            if (admission.preempts_first or not preempts) and not (
                borrows and admission.avoids_borrowing
            ):
                return need.on(flavor)
        return need.on(min(ways)[-1]) if ways else None

    def assign(needs: Sequence[Need]) -> Amounts | None:
        taken: Amounts = {}
        for need in needs:
            if (asked := choose(need, taken)) is None:
                return None
            add_into(taken, asked)
        return taken

    whole, smallest = (offer.needs(claim, smallest=each) for each in (False, True))
    for needs in [whole] if whole == smallest else [whole, smallest]:
        if (taken := assign(needs)) is None:
            continue
        preempts = not has_room(taken, {}, budget.available)
        evicted = victims(taken) if preempts else []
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
