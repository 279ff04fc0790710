"""Finds or creates the rows that many runs and daily sums refer to."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import json

from dashboard.collect.bulk import batched
from dashboard.collect.readings import PollScope
from dashboard.domain.history.runs import RunSpec
from dashboard.domain.history.series import to_epoch
from dashboard.domain.history.usage import UsageScope
from dashboard.domain.records import storable
from dashboard.models import Installation, RunTemplate, UsageDimension
from dashboard.models.runs import TEMPLATE_PERIOD


def dimension_ids(
    installation: Installation, usage_scopes: Iterable[UsageScope]
) -> dict[UsageScope, int]:
    """Return the primary key of each scope's `UsageDimension`, which is created if need be."""
    ids: dict[UsageScope, int] = {}
    rows = UsageDimension.objects.filter(cluster=installation.cluster)
    for batch in batched(set(usage_scopes)):
        by_digest = {dimension_digest(installation.adapter.name, scope): scope for scope in batch}
        stored = dict(rows.filter(digest__in=by_digest).values_list("digest", "pk"))
        if lacking := by_digest.keys() - stored.keys():
            new = []
            for digest in sorted(lacking):  # One order keeps a poll and folding from deadlocking.
                usage_scope = by_digest[digest]
                columns = installation.columns | {"namespace": storable(usage_scope.namespace)}
                new.append(UsageDimension(**columns, scope=usage_scope, digest=digest))
            UsageDimension.objects.bulk_create(new, ignore_conflicts=True)
            stored.update(rows.filter(digest__in=lacking).values_list("digest", "pk"))
        ids |= {by_digest[digest]: pk for digest, pk in stored.items()}
    return ids


def dimension_digest(scheduler: str, scope: UsageScope) -> str:
    """Return a scope's digest. Stored digests were made before the last fields existed."""
    length = 8 if scope.submitter else 7 if scope.worker or scope.origin else 5
    return blake2b(json.encode([scheduler, scope[:length]]), digest_size=16).hexdigest()


def template_digest(spec: str) -> str:
    return blake2b(spec.encode(), digest_size=12).hexdigest()


def template_ids(scope: PollScope, specs: Iterable[str]) -> dict[str, int]:
    """Return the primary key of the `RunTemplate` of each `RunSpec`, which is given as JSON."""
    ids: dict[str, int] = {}
    shared = {"cluster_id": scope.cluster.pk, "period": to_epoch(scope.at) // TEMPLATE_PERIOD}
    rows = RunTemplate.objects.filter(**shared)
    for batch in batched(set(specs)):
        by_digest = {template_digest(spec): spec for spec in batch}
        stored = dict(rows.filter(digest__in=by_digest).values_list("digest", "pk"))
        if lacking := sorted(by_digest.keys() - stored.keys()):
            new = RunTemplate.objects.bulk_create(
                RunTemplate(
                    **shared, digest=digest, spec=json.decode(by_digest[digest], type=RunSpec)
                )
                for digest in lacking
            )
            stored.update((template.digest, template.pk) for template in new)
        ids |= {by_digest[digest]: pk for digest, pk in stored.items()}
    return ids
