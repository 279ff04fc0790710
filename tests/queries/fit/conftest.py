import pytest

from tests.support import builders as b
from tests.support.dumps import load
from tests.support.waiting import asks, holds, one_queue


@pytest.fixture
def busy(db):
    """cq has 1 of its 6 cores free. The queue behind ours/spare has 3, as has another team's."""
    load(
        *one_queue(b.quota(6), preemption={"withinClusterQueue": "LowerPriority"}),
        b.kueue_object("WorkloadPriorityClass", "high", value=100),
        *(b.cluster_queue(name, b.quota(3)) for name in ("spare", "secret-queue")),
        b.local_queue("ours", "spare", "spare"),
        b.local_queue("secret-space", "secret-local", "secret-queue"),
        holds("important", 2, priority=100),
        holds("secret-victim", 3, "theirs"),
        asks("secret-ahead", 6, "theirs"),
        asks("low", 6, priority=-1),
    )
