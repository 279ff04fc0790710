"""Who last wrote each field of a spec, kept as an API server keeps it."""

from datetime import datetime

from dashboard.demo.store import Json, timestamp


def written_by(manager: str, old: Json, new: Json, at: datetime) -> Json:
    """The manager takes over the fields that it has changed."""
    before, after = old.get("spec", {}), new.get("spec", {})
    changed = {f"f:{name}" for name in {*before, *after} if before.get(name) != after.get(name)}
    owned = {
        (each["manager"], each["time"]): each["fieldsV1"]["f:spec"].keys() - changed
        for each in old["metadata"].get("managedFields", ())
    }
    own = changed & {f"f:{name}" for name in after}
    owned[manager, timestamp(at)] = own | owned.get((manager, timestamp(at)), set())
    entries = [
        {
            "manager": name,
            "operation": "Update",
            "time": time,
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:spec": {field: {} for field in sorted(fields)}},
        }
        for (name, time), fields in owned.items()
        if fields
    ]
    return new | {"metadata": new["metadata"] | {"managedFields": entries}}
