"""Silences findings. This changes nothing in a cluster, so it also works with actions off."""

from enum import StrEnum

from django.utils import timezone

from dashboard.actions.errors import NotAllowed
from dashboard.domain.edits import BadField
from dashboard.models import Finding
from dashboard.models.data_versions import renew_data_version
from dashboard.models.findings import UNSILENCED
from dashboard.queries.access import Access


class SilenceAction(StrEnum):
    SILENCE = "silence"
    UNSILENCE = "unsilence"


def require_admin(access: Access, finding: Finding) -> None:
    if not access.may_act(finding.cluster):
        raise NotAllowed(f"Only an admin of {finding.cluster} may silence its findings.")


def change_silence(
    access: Access, finding: Finding, action: str, reason: str, *, is_dry: bool = False
) -> None:
    """Silence or unsilence a finding. A dry run checks only the permission and the reason."""
    require_admin(access, finding)
    columns = UNSILENCED
    if action == SilenceAction.SILENCE:
        if not reason:
            raise BadField("reason", "Say why, for whoever looks at it next.")
        now, who = timezone.now(), access.user.get_username()
        columns = {"silenced_at": now, "silenced_by": who, "silence_reason": reason}
    if not is_dry:
        Finding.objects.filter(pk=finding.pk).update(**columns)
        renew_data_version(finding.cluster)
        finding.refresh_from_db(fields=list(columns))
