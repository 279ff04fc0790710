"""Finds or makes the rows that stand for sites."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import json

from dashboard.collect.bulk import batched
from dashboard.domain.history.usage import Site
from dashboard.models import Installation, UsageDimension


def places_of(installation: Installation, sites: Iterable[Site]) -> dict[Site, int]:
    found: dict[Site, int] = {}
    rows = UsageDimension.objects.filter(cluster=installation.cluster)
    for batch in batched(set(sites)):
        by_digest = {_digest(installation, site): site for site in batch}
        stored = dict(rows.filter(digest__in=by_digest).values_list("digest", "pk"))
        if lacking := by_digest.keys() - stored.keys():
            # In order, so that a poll and folding cannot each wait for the other's.
            new = [
                UsageDimension(**installation.columns, site=by_digest[each], digest=each)
                for each in sorted(lacking)
            ]
            UsageDimension.objects.bulk_create(new, ignore_conflicts=True)
            stored.update(rows.filter(digest__in=lacking).values_list("digest", "pk"))
        found |= {by_digest[digest]: pk for digest, pk in stored.items()}
    return found


def _digest(installation: Installation, site: Site) -> str:
    return blake2b(json.encode([installation.adapter.name, site]), digest_size=16).hexdigest()
