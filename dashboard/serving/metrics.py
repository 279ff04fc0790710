"""`/metrics`. It reads the database at each scrape, and so also tells of the workers' polls."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from dashboard.accounts import tokens
from dashboard.models import Cluster, Role
from dashboard.queries.access import Access
from dashboard.queries.consistency import one_moment
from dashboard.serving.collector import Collector


@login_not_required
@require_safe
@never_cache
def scrape(request: HttpRequest) -> HttpResponse:
    secret = tokens.presented(request.headers.get("Authorization", ""))
    if not secret:
        return _refuse(401, "Send QUEUEDECK_METRICS_TOKEN, or a viewer's API token, as Bearer.")
    access = None
    if not constant_time_compare(secret, settings.METRICS_TOKEN):
        try:
            access = Access(tokens.use(secret).user)
        except tokens.BadToken as error:
            return _refuse(401, str(error))
        if all(grant.role == Role.MEMBER for grant in access.grants):
            return _refuse(403, "Metrics cover every team, so they need a viewer or an admin.")
    with one_moment():
        clusters = Cluster.objects.order_by("name")
        shown = [each for each in clusters if access is None or access.sees_all(each)]
        return HttpResponse(generate_latest(Collector(shown)), CONTENT_TYPE_PLAIN_0_0_4)


def _refuse(status: int, why: str) -> HttpResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HttpResponse(f"{why}\n", "text/plain", status, headers=headers)
