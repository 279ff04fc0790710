"""Records in `managedFields` who last wrote each field of a spec, as an API server does."""

from datetime import datetime

from dashboard.demo.store import Json, timestamp


def written_by(manager: str, old: Json, new: Json, at: datetime) -> Json:
    """Return `new` with `managedFields` in which the manager owns the fields that it changed."""
    before, after = old.get("spec", {}), new.get("spec", {})
    changed = {f"f:{name}" for name in {*before, *after} if before.get(name) != after.get(name)}
    owned = {
        (entry["manager"], entry["time"]): entry["fieldsV1"]["f:spec"].keys() - changed
        for entry in old["metadata"].get("managedFields", ())
    }
    written = changed & {f"f:{name}" for name in after}
    owned.setdefault((manager, timestamp(at)), set()).update(written)
    entries = []
    for (name, time), fields in owned.items():
        if fields:
            entry = {"manager": name, "operation": "Update", "time": time, "fieldsType": "FieldsV1"}
            spec: Json = {field: {} for field in sorted(fields)}
            entries.append({**entry, "fieldsV1": {"f:spec": spec}})
    return new | {"metadata": new["metadata"] | {"managedFields": entries}}
