from dashboard.demo.clusters import CLUSTERS
from dashboard.demo.past import WEEK, poll_times
from dashboard.schedulers.registry import SCHEDULERS
from tests.support.builders import GPU
from tests.support.dumps import START, load
from tests.support.fit import ask
from tests.support.waiting import column, detail


def test_the_demo_opens_on_the_common_causes(viewer):
    for demo in CLUSTERS:
        controller = demo.controller(START - WEEK, START)
        for at in poll_times(START):
            controller.run_until(at)
        kinds = (source.kind.name for source in SCHEDULERS[demo.scheduler].sources)
        load(*(made for kind in kinds for made in controller.store.all(kind)[0]), cluster=demo.name)

    assert set(column(viewer, "cause").values()) >= {
        *("quota-exhausted", "borrowing-limit", "lent-to-cohort", "behind-strict-fifo-head"),
        *("exceeds-maximum", "local-queue-missing", "node-affinity-mismatch", "flavor-missing"),
        *("deactivated", "exceeds-capability", "queue-closed"),
    }
    assert detail(viewer, "long-context-pilot")["check_eta"] > START.isoformat()
    answer = ask(viewer, namespace="vision", local_queue="training", requests={GPU: 1}).json()
    assert answer["counted_requests"] == {GPU: 1, "cpu": 1, "memory": 4 * 2**30}
