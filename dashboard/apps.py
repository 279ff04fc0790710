from django.apps import AppConfig
from django.db.backends.signals import connection_created

from dashboard.database import write_guard


class DashboardConfig(AppConfig):
    name = "dashboard"

    def ready(self) -> None:
        write_guard.known_migrations()
        connection_created.connect(write_guard.install)
