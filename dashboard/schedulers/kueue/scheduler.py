"""All that Kueue provides."""

from collections.abc import Collection, Sequence

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.stats import QuotaRow
from dashboard.schedulers.base import Actor, Option, PositionsApi
from dashboard.schedulers.kueue import submissions
from dashboard.schedulers.kueue.acting import KueueActor
from dashboard.schedulers.kueue.lookups import KueueLookups
from dashboard.schedulers.kueue.quota import fair_shares, figures, headroom
from dashboard.schedulers.kueue.quota.flavor_deletion import flavor_deletion
from dashboard.schedulers.kueue.reader import DEPLOYMENT_NAME, KueueReader
from dashboard.schedulers.kueue.settings import settings_of
from dashboard.schedulers.kueue.simulation import forecast
from dashboard.schedulers.kueue.waiting.examiner import KueueExplainer
from dashboard.schedulers.kueue.waiting.visibility import VisibilityApi
from dashboard.schedulers.kueue.words import WORDS
from dashboard.schedulers.lookups import Lookups


class Kueue(KueueReader):
    words = WORDS
    lookups: Lookups = KueueLookups()
    actor: Actor = KueueActor()
    positions_api: PositionsApi | None = VisibilityApi()
    options: tuple[Option, ...] = (DEPLOYMENT_NAME,)
    deployment = DEPLOYMENT_NAME
    shares_nodes = False
    direct_levels: tuple[Level, ...] = ()

    assess = staticmethod(figures.assess)
    settings_of = staticmethod(settings_of)
    quota_rows = staticmethod(headroom.quota_rows)
    totals = staticmethod(headroom.totals)
    explainer = staticmethod(KueueExplainer)
    queue_named_by = staticmethod(submissions.queue_named_by)
    read_job = staticmethod(submissions.read_job)
    priority_classes = staticmethod(submissions.priority_classes)
    foresee = staticmethod(submissions.foresee)
    sharing = staticmethod(fair_shares.sharing)
    flavor_deletion = staticmethod(flavor_deletion)
    simulate = staticmethod(forecast.simulate)

    def counted_workloads(self, queues: Collection[QueueRecord]) -> dict[QueueKey, int]:
        counted = {}
        for queue in queues:
            counts = queue.reported.pending, queue.reported.reserved, queue.reported.admitted
            if any(count is not None for count in counts):
                counted[queue.key] = sum(filter(None, counts))
        return counted

    def quota_notes(self, key: QueueKey, rows: Sequence[QuotaRow], setup: Setup) -> list[str]:
        return []  # The queue's state or the poll's error tells why a figure is unknown.
