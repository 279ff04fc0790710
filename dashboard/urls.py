from django.urls import include, path, register_converter

from dashboard.queries.routes import NameConverter

register_converter(NameConverter, "name")

urlpatterns = [
    path("", include("dashboard.views.urls")),
    path("", include("dashboard.serving.monitoring")),
    path("api/v1/", include("api.urls")),
    path("demo/", include("dashboard.demo.views")),
]
handler400 = "dashboard.views.errors.bad_request"
handler403 = "dashboard.views.errors.forbidden"
handler404 = "dashboard.views.errors.not_found"
handler500 = "dashboard.views.errors.server_error"
