from django.urls import include, path, register_converter

from dashboard.queries.addresses import NameConverter

register_converter(NameConverter, "name")

urlpatterns = [
    path("", include("dashboard.views.urls")),
    path("api/v1/", include("api.urls")),
    path("demo/", include("dashboard.demo.urls")),
]
handler404 = "dashboard.views.errors.not_found"
