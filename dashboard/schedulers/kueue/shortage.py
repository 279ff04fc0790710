"""What quota lets a workload have in one cluster queue, and which limit it runs into."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from dashboard.domain.explanations import Bottleneck, FitDetails, Obstacle, Remedy, ResourceFit, Who
from dashboard.domain.quantity import ZERO, say_all, say_amount, say_count, say_number, scarce_first
from dashboard.domain.queues import FlavorResource, QueueKey, QueueRecord
from dashboard.schedulers.kueue import causes
from dashboard.schedulers.kueue.flavors import (
    Amounts,
    Need,
    Room,
    could_fit,
    first_fit,
    nearest_fit,
)
from dashboard.schedulers.kueue.limits import Pool
from dashboard.schedulers.kueue.policies import reclaim_policy


@dataclass(frozen=True)
class _Words:
    """Put together only if someone reads them: a poll needs just the label."""

    budget: "Budget"
    needs: Sequence[Need]

    def __format__(self, _: str) -> str:
        return " ".join(self.budget.shortage(self.needs))


class _Rooms(dict[FlavorResource, Decimal]):
    """A poll makes thousands, and `functools.cache` takes ten times as long to make."""

    work_out: Room

    def __missing__(self, flavor_resource: FlavorResource) -> Decimal:
        room = self[flavor_resource] = self.work_out(flavor_resource)
        return room


def _remembered(room: Room) -> Room:
    rooms = _Rooms()
    rooms.work_out = room
    return rooms.__getitem__


class Budget:
    """Each kind of room that it compares requests with must be covered by `Pool.rooms`."""

    def __init__(self, queue: QueueRecord, pool: Pool) -> None:
        self.queue, self.pool = queue, pool
        key, trees = queue.key, pool.trees
        path = pool.hierarchy.path(key)
        self.available = available = self._room(())
        self.maximum = _remembered(lambda flavor_resource: trees[flavor_resource].maximum(key))
        self._own_room = _remembered(
            lambda flavor_resource: max(
                available(flavor_resource),
                trees[flavor_resource].nominal[key] - trees[flavor_resource].allocated[key],
            )
        )
        self._if_all_lent = _remembered(
            lambda flavor_resource: pool.lending_all[flavor_resource].room(key)
        )
        limited = path[:-1]  # A root has nobody to borrow from.
        self._without_limit = {step: self._room({step}) for step in limited}
        self._under_limit_alone = {step: self._room(set(path) - {step}) for step in limited}

    def _room(self, lifted: Container[QueueKey]) -> Room:
        key, trees = self.queue.key, self.pool.trees
        return _remembered(lambda flavor_resource: trees[flavor_resource].room(key, lifted))

    def obstacles(self, needs: Sequence[Need]) -> list[Obstacle]:
        if first_fit(needs, self.available) is not None:
            return []
        if not could_fit(needs, self.maximum):
            return [self._too_big(needs)]
        words = _Words(self, needs)

        def limit_of(step: QueueKey, own: str = "", proviso: str = "") -> Obstacle:
            cause = causes.BORROWING_LIMIT if step == self.queue.key else causes.COHORT_LIMIT
            return cause(shortage=words, cohort=step.name, own=own, proviso=proviso)

        if not self._without_limit:
            return [causes.QUOTA(shortage=words)]
        for step, room in self._without_limit.items():
            if first_fit(needs, room):
                return [limit_of(step)]
        # Within its own quota it need not borrow, whatever others keep back.
        if first_fit(needs, self._own_room):
            return [causes.LENT(shortage=words)]
        if first_fit(needs, self._if_all_lent):
            return [causes.LENDING_LIMIT(shortage=words)]
        # The cohort is short too, but no job that ends outside this limit could help.
        for step, room in self._under_limit_alone.items():
            if not could_fit(needs, room):
                flavor_resource, needed = next(iter(self._short(needs, room).items()))
                excess = say_amount(flavor_resource[1], needed - room(flavor_resource))
                own = f" So jobs in {step.name} must give up {excess}."
                return [
                    limit_of(step, own, ", which helps once others have freed some too"),
                    causes.SHORT_TOO(),
                ]
        return [causes.QUOTA(shortage=words)]

    def shortage(self, needs: Sequence[Need]) -> Iterator[str]:
        short = self._short(needs, self.available)
        for place, (flavor_resource, needed) in enumerate(short.items()):
            if place == _MOST_SHORTAGES:
                yield f"It is short of {say_count(len(short) - place, 'more resource')}."
                break
            flavor, resource = flavor_resource
            room = self.available(flavor_resource)
            can_get = say_number(resource, room) if room > 0 else "none"
            over = " (more than its quota is in use)" if room < 0 else ""
            yield (
                f"{'It also needs' if place else 'Needs'} {say_amount(resource, needed)} "
                f"on {flavor}; your queue can get {can_get} now{over}, "
                f"so {say_number(resource, needed - room)}{' more' * (room > 0)} must free up."
            )
            if lent := self._lent(flavor_resource):
                own = say_number(resource, self.pool.trees[flavor_resource].nominal[self.queue.key])
                reclaiming = _RECLAIMING.get(reclaim_policy(self.queue), _RECLAIMING["Never"])
                verb, pronoun = ("is", "it") if lent == 1 else ("are", "them")
                yield (
                    f"{say_number(resource, lent)} of its own {own} {verb} lent to the cohort, "
                    f"and {reclaiming.format(pronoun)}."
                )

    def fit_details(self, needs: Sequence[Need]) -> FitDetails:
        several = len({need.pod_set for need in needs}) > 1
        fits = [
            ResourceFit(
                need.pod_set if several else None,
                flavor,
                resource,
                need.amounts[resource],
                max(ZERO, self.available((flavor, resource))),
                self.maximum((flavor, resource)),
                str(refusal or ""),
            )
            for need in sorted(needs, key=lambda each: min(map(scarce_first, each.amounts)))
            for flavor, refusal in need.flavors.items()
            for resource in sorted(need.amounts, key=scarce_first)
        ]
        return FitDetails(fits, self._bottleneck(needs), list(self._remedies(needs)))

    def _lent(self, flavor_resource: FlavorResource) -> Decimal:
        return max(ZERO, self._own_room(flavor_resource)) - max(
            ZERO, self.available(flavor_resource)
        )

    def _short(self, needs: Sequence[Need], room: Room) -> Amounts:
        asked = nearest_fit(needs, room, self.maximum)
        order = sorted(asked, key=lambda flavor_resource: scarce_first(flavor_resource[1]))
        return {
            flavor_resource: asked[flavor_resource]
            for flavor_resource in order
            if asked[flavor_resource] > max(ZERO, room(flavor_resource))
        }

    def _too_big(self, needs: Sequence[Need]) -> Obstacle:
        flavor_resource, needed = next(iter(self._short(needs, self.maximum).items()))
        flavor, resource = flavor_resource
        return causes.TOO_BIG(
            needed=say_amount(resource, needed),
            flavor=flavor,
            resource=resource,
            maximum=say_number(resource, self.maximum(flavor_resource)),
            excess=say_number(resource, needed - self.maximum(flavor_resource)),
        )

    def _bottleneck(self, needs: Sequence[Need]) -> Bottleneck | None:
        asked = self._short(needs, self.available) or nearest_fit(
            needs, self.available, self.maximum
        )
        flavor_resources = [
            flavor_resource
            for flavor_resource, amount in asked.items()
            if amount and self.maximum(flavor_resource)
        ]
        if not flavor_resources:
            return None
        _, resource = min(
            flavor_resources, key=lambda flavor_resource: scarce_first(flavor_resource[1])
        )
        flavors = dict.fromkeys(
            flavor for need in needs if need.amounts.get(resource) for flavor in need.suiting
        )
        own_limit = self._under_limit_alone.get(self.queue.key)
        is_alone = own_limit and could_fit(needs, self._without_limit[self.queue.key])
        return Bottleneck(
            resource,
            tuple(flavors),
            sum((max(ZERO, self.available((each, resource))) for each in flavors), ZERO),
            sum((self.maximum((each, resource)) for each in flavors), ZERO),
            (self.queue.name,) if is_alone else self.pool.members,
        )

    def _remedies(self, needs: Sequence[Need]) -> Iterator[Remedy]:
        if not all(need.suiting for need in needs) or not could_fit(needs, self.maximum):
            return
        if not (short := self._short(needs, self.available)):
            return
        if all(self.available(flavor_resource) > 0 for flavor_resource in short):
            most = say_all(
                say_amount(flavor_resource[1], self.available(flavor_resource))
                for flavor_resource in short
            )
            yield Remedy(Who.USER, f"Ask for no more than {most}: there is quota for that now.")
        for flavor in dict.fromkeys(name for need in needs for name in need.flavors):
            refusals = [refusal for need in needs if (refusal := need.flavors.get(flavor))]
            allowed = [
                need._replace(flavors=need.flavors | {flavor: None})
                if flavor in need.flavors
                else need
                for need in needs
            ]
            if refusals and first_fit(allowed, self.available):
                yield Remedy(
                    Who.USER, f"Let it run on {flavor}, which has room. Now {refusals[0]}."
                )
        if reclaim_policy(self.queue) == "Never" and first_fit(needs, self._own_room):
            yield Remedy(
                Who.ADMIN,
                "Set `preemption.reclaimWithinCohort`, so that the queue takes back what it lent.",
            )
        more = (
            f"{say_amount(resource, needed - self.available((flavor, resource)))} on {flavor}"
            for (flavor, resource), needed in short.items()
        )
        yield Remedy(Who.ADMIN, f"Raise the queue's quota by {say_all(more)}.")


_MOST_SHORTAGES = 3
_RECLAIMING = {
    "Never": "it does not reclaim {}",
    "LowerPriority": "it reclaims {} only from jobs of lower priority, and not from a paused queue",
    "Any": "it reclaims {} for a job that fits in its own quota, except from a paused queue",
}
