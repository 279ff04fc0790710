"""Finds who submitted a workload, in its labels and annotations, its templates' or a pod's."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import DecodeError, Raw, defstruct, json
from msgspec.structs import astuple

from dashboard.domain.records import storable

# docs/submitters.md says which tool writes each. A key that may name a team or a program is late.
DEFAULT_SUBMITTER_KEYS = (
    "submitter",
    "submitted-by",
    "hub.jupyter.org/username",
    "kbatch.jupyter.org/username",
    "notebooks.kubeflow.org/creator",
    "opendatahub.io/username",
    "opendatahub.io/user",
    "arena.kubeflow.org/username",
    "skypilot-user",
    "trainy.ai/username",
    "com.coder.user.username",
    "determined.ai/user",
    "k8s.dstack.ai/user",
    "flyte.org/user-email",
    "metaflow/owner",  # Where a flow has an owner, its user may be `argo-workflows`.
    "metaflow/user",
    "workflows.argoproj.io/creator-email",
    "workflows.argoproj.io/creator-preferred-username",
    "user",
    "username",
    "workflows.argoproj.io/creator",
    "execution-identity",
    "owner",
)
MAX_SUBMITTER_KEYS = 50
MAX_SUBMITTER_LENGTH = 254  # No email address is longer.

_KEY = re.compile(
    r"([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?"
)


def is_metadata_key(text: str) -> bool:
    """Tell whether Kubernetes takes this as the key of a label or an annotation."""
    return bool(_KEY.fullmatch(text))


def find_submitter(raw: bytes | Raw, pod_sets_field: str, keys: tuple[str, ...]) -> tuple[str, str]:
    """Return the value of the first of the keys that the object has, and that key.

    For one key, the object comes before its pod templates. An annotation comes before a label,
    as a label cannot hold every name as it is written."""
    if not keys:
        return "", ""
    try:
        manifest = _decoder(pod_sets_field, keys)(raw)
    except (DecodeError, UnicodeError):
        return "", ""
    pod_sets = (manifest.spec and manifest.spec.pod_sets) or ()
    holders = [manifest, *(pod_set.template for pod_set in pod_sets if pod_set)]
    mappings = [
        values
        for holder in holders
        if holder and holder.metadata
        for mapping in (holder.metadata.annotations, holder.metadata.labels)
        if mapping and any(values := astuple(mapping))
    ]
    return first_name(keys, mappings)


def first_name(keys: Sequence[str], mappings: Sequence[Sequence[object]]) -> tuple[str, str]:
    """Return the name under the first key that has one, and that key, or two empty strings.

    Each of the mappings is given as its values for the keys, in their order."""
    for key, values in zip(keys, zip(*mappings, strict=True), strict=False):
        for value in filter(None, values):
            if isinstance(value, str) and (name := storable(value.strip(), MAX_SUBMITTER_LENGTH)):
                return name, key
    return "", ""


@lru_cache(maxsize=8)
def _decoder(pod_sets_field: str, keys: tuple[str, ...]) -> Callable[[bytes | Raw], Any]:
    """Build a decoder that skips all but these keys.

    It is apart from the workload's own, so that odd metadata cannot fail that one, and so that
    workloads which differ only in their submitter still share their counted resources."""
    by_field = {f"key_{number}": key for number, key in enumerate(keys)}
    mapping = _optional_struct(dict.fromkeys(by_field, Any), by_field)
    metadata = _optional_struct({"labels": mapping, "annotations": mapping})
    pod_set = _optional_struct({"template": _optional_struct({"metadata": metadata})})
    pod_sets: Any = tuple[pod_set, ...] | None  # type: ignore[valid-type]
    spec = _optional_struct({"pod_sets": pod_sets}, {"pod_sets": pod_sets_field})
    return json.Decoder(_optional_struct({"metadata": metadata, "spec": spec})).decode


def _optional_struct(types: dict[str, Any], json_names: dict[str, str] | None = None) -> Any:
    """Return the type of a JSON object that may be null, and may lack any of these fields."""
    fields = [(name, field_type, None) for name, field_type in types.items()]
    return defstruct("Fields", fields, rename=json_names, gc=False) | None
