"""Why a workload waits, as one user may be told."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches

from dashboard.domain.explanations import Bottleneck, Cause, Obstacle, Remedy, ResourceFit, Who
from dashboard.domain.lines import UNKNOWN, UNSETTLED, is_same_stage
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import UNSTARTED_STATES
from dashboard.models import Workload
from dashboard.queries.access import Access
from dashboard.queries.inventory import QueueContext
from dashboard.queries.workloads import rivals
from dashboard.queries.workloads.estimates import NoEstimate, PendingWorkload, Start, start_of
from dashboard.queries.workloads.lines import StoredPendingQueue
from dashboard.queries.workloads.rivals import Rivals

_JUST_CHANGED = Cause(
    UNSETTLED,
    "It has only just come to this state. The next poll will tell why it waits, if it still does.",
)
_NOT_READ = Cause(
    UNKNOWN, "It was stored by an earlier release. The next poll or load tells why it waits."
)
_RAISE_PRIORITY = Remedy(Who.USER, "Give it a higher priority class, if you may use one.")


@dataclass(frozen=True)
class Explanation:
    title: str
    obstacles: Sequence[Obstacle]  # The first is the cause.
    fits: Sequence[ResourceFit]
    bottleneck: Bottleneck | None
    holders: Rivals | None
    ahead: Rivals | None  # None unless it has a known place in line.
    line_length: int | None  # None where only one namespace is read.
    order: str
    remedies: Sequence[Remedy]
    notes: Sequence[str]
    start: Start | NoEstimate

    @property
    def text(self) -> str:
        return self.obstacles[0].text

    @property
    def is_blocked(self) -> bool:
        return any(each.cause.blocks for each in self.obstacles)

    @property
    def room(self) -> Bottleneck | None:
        """For a smaller job, if this one lacks room. A pod set gets one flavor, so it is that of
        the flavor that takes the largest part of the job, and of any that are as good."""
        suiting = [fit for fit in self.fits if not fit.ruled_out]
        if not (self.bottleneck and any(fit.is_short for fit in suiting)):
            return None
        rooms = {
            fit.flavor: (_part_that_fits(suiting, fit.flavor), fit.available or ZERO)
            for fit in suiting
            if fit.resource == self.bottleneck.resource and fit.flavor in self.bottleneck.flavors
        }
        best = max(rooms.values())
        flavors = tuple(flavor for flavor, room in rooms.items() if room == best)
        return self.bottleneck._replace(flavors=flavors, available=best[1])

    @property
    def is_in_line(self) -> bool:
        return not any(
            each.cause.leaves_line or each.cause.label == UNSETTLED for each in self.obstacles
        )

    @property
    def estimate(self) -> Start | None:
        return self.start if isinstance(self.start, Start) else None

    @property
    def no_estimate(self) -> NoEstimate | None:
        return self.start if isinstance(self.start, NoEstimate) else None


def explain(access: Access, workload: Workload) -> Explanation | None:
    """Also sets its verdict and its positions. None unless it waits."""
    if workload.state not in UNSTARTED_STATES:
        return None
    line = StoredPendingQueue(workload.installation, workload.cluster_queue)
    line.place([workload])
    if workload.verdict is None:
        return None
    local = QueueKey(Level.LOCAL_QUEUE, workload.local_queue, workload.namespace)
    situation = QueueContext(workload.installation, [workload.cluster_queue], local)
    obstacles = [_NOT_READ()]
    if workload.scheduling_hash:
        found = situation.explainer.obstacles(workload.group, workload.sort_key)
        counted = [each for each in found if each.is_sure or workload.verdict.is_confirmed]
        obstacles = counted or [_JUST_CHANGED()]
    waiter = PendingWorkload(
        workload.group, workload.priority or 0, workload.waiting_since, workload.pk
    )
    is_lost = not workload.adapter.direct_levels and local not in situation.cluster_state.queues
    guess = _near_queue(access, workload) if is_lost and workload.cause else []
    return describe(access, situation, line, waiter, obstacles, workload.position, guess)


def describe(
    access: Access,
    situation: QueueContext,
    line: StoredPendingQueue,
    waiter: PendingWorkload,
    obstacles: Sequence[Obstacle],
    position: int | None,
    remedies: Sequence[Remedy] = (),
) -> Explanation:
    words = situation.installation.adapter.words
    fit_details = situation.explainer.fit_details(waiter.group)
    needs_room = any(each.cause.needs_room for each in obstacles)
    bottleneck = fit_details.bottleneck
    own = [remedy for each in obstacles for remedy in each.remedies]
    is_next = obstacles[0].cause.needs_room and not (line.record.order.head and (position or 1) > 1)
    helps = [*remedies, *own, *(fit_details.remedies if is_next else ())]
    is_whole = not situation.installation.cluster.namespace
    before = position - 1 if position and is_whole else None
    scheduling_hashes = set(line.lineup.scheduling_hashes[: before or 0])
    if obstacles[0].cause.needs_room and any(
        is_same_stage(each.first, waiter.group.first)
        for each in situation.cluster_state.workloads
        if each.scheduling_hash in scheduling_hashes
    ):
        helps.append(_RAISE_PRIORITY)
    return Explanation(
        title=words.cause(obstacles[0].cause.label),
        obstacles=obstacles,
        fits=fit_details.fits,
        bottleneck=bottleneck,
        holders=rivals.holders(access, situation, bottleneck)
        if bottleneck and needs_room
        else None,
        ahead=None if before is None else rivals.ahead(access, situation, line, before, bottleneck),
        line_length=len(line.lineup.pks) + (waiter.pk is None) if is_whole else None,
        order=words.orders.get(situation.explainer.order(line.cluster_queue).rule, ""),
        remedies=sorted(dict.fromkeys(helps), key=lambda each: each.who != Who.USER),
        notes=fit_details.notes,
        start=start_of(situation, line, waiter, obstacles, bottleneck, position),
    )


def _near_queue(access: Access, workload: Workload) -> list[Remedy]:
    own = access.queues().filter(**workload.installation.columns, namespace=workload.namespace)
    near = get_close_matches(workload.local_queue, own.values_list("name", flat=True), n=1)
    return [Remedy(Who.USER, f"Check for a typo: there is a queue “{name}”.") for name in near]


def _part_that_fits(fits: Sequence[ResourceFit], flavor: str | None) -> Decimal:
    short = (fit for fit in fits if fit.flavor == flavor and fit.is_short)
    return min(((fit.available or ZERO) / fit.needed for fit in short), default=Decimal(1))
