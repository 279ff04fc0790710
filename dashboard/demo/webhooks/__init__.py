"""Imitates the schedulers' schemas and validating webhooks, as far as actions run into them."""

from dashboard.demo.store import Json, Store
from dashboard.demo.webhooks import kueue, volcano


def check_update(store: Store, kind: str, old: Json, new: Json) -> None:
    """Raise a Refusal if the update is invalid. `kind` is the store's key for the kind."""
    match kind:
        case "ClusterQueue" | "Cohort" | "LocalQueue":
            kueue.check_queue(new)
        case "Queue":
            volcano.check_queue(old, new, store.all("Queue")[0])
        case "Job":
            volcano.check_job(old, new)
        case _:
            kueue.check_job(old, new)
