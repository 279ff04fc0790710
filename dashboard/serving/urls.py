from django.urls import path

from dashboard.serving import metrics, probes

urlpatterns = [
    path("healthz", probes.liveness),
    path("readyz", probes.readiness),
    path("metrics", metrics.scrape),
]
