"""No query can search the JSON text of a record."""

import pytest
from django.apps import apps
from django.core.exceptions import FieldError

from dashboard.models import ObjectRevision, PendingQueueRevision, Workload
from dashboard.models.fields import RecordField, as_text

RECORD_COLUMNS = [
    (ObjectRevision, "record"),
    (PendingQueueRevision, "record"),
    (PendingQueueRevision, "tallies"),
    *(
        (model, field.name)
        for model in apps.get_models()
        for field in model._meta.fields
        if isinstance(field, RecordField)
    ),
]


@pytest.mark.parametrize("lookup", ["contains", "icontains", "regex", "startswith", "iexact", "gt"])
def test_a_text_lookup_on_a_record_is_refused(lookup):
    for model, column in RECORD_COLUMNS:
        with pytest.raises(FieldError, match="Unsupported lookup"):
            model.objects.filter(**{f"{column}__{lookup}": "x"})
    with pytest.raises(FieldError, match="Unsupported lookup"):
        Workload.objects.alias(text=as_text("progress")).filter(**{f"text__{lookup}": "x"})
