"""The schedulers' schemas and validating webhooks, as far as an action can run into them."""

from dashboard.demo.store import Json, Store
from dashboard.demo.webhooks import kueue, volcano


def check_update(store: Store, kind: str, old: Json, new: Json) -> None:
    """Raises a Refusal. `kind` is what the store calls it."""
    match kind:
        case "ClusterQueue" | "Cohort" | "LocalQueue":
            kueue.check_queue(new)
        case "Queue":
            volcano.check_queue(old, new, store.all("Queue")[0])
        case "Job":
            volcano.check_job(old, new)
        case _:
            kueue.check_job(old, new)
