"""Every kind of write is refused once a later release has migrated the database."""

import sqlite3
from contextlib import closing, nullcontext

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder

from dashboard.background import periodic
from dashboard.collect.clusters import PollTarget
from dashboard.database.write_guard import WritesRefused, migrating
from dashboard.management.importing import Importer
from dashboard.models import Cluster, Workload
from tests.support import builders as b
from tests.support.acting import act, changes, in_hours, pass_hours
from tests.support.two_teams import RESEARCH

pytestmark = [pytest.mark.also_on_postgresql, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def migrate():
    recorder, applied = MigrationRecorder(connection), []

    def record(app="dashboard"):
        recorder.record_applied(app, "9999_later")
        applied.append(app)

    yield record
    for app in applied:
        recorder.record_unapplied(app, "9999_later")


@pytest.mark.parametrize("app", ["dashboard", "auth"])
def test_each_kind_of_write_is_refused_and_reads_go_on(migrate, app):
    user = User.objects.create(username="ann")
    migrate(app)

    for write in (
        lambda: User.objects.create(username="bob"),
        lambda: User.objects.bulk_create([User(username="bob"), User(username="cy")]),
        lambda: User.objects.update(is_active=False),
        transaction.atomic(user.save),
        user.delete,
    ):
        with pytest.raises(WritesRefused, match=f"{app}.9999_later"):
            write()

    assert list(User.objects.values_list("username", "is_active")) == [("ann", True)]


def test_the_migrations_of_another_project_do_not_count(migrate):
    migrate("shop")

    assert User.objects.create(username="ann").pk == User.objects.get().pk


def test_a_write_right_after_a_migration_does_not_wait_for_a_connection_to_close(
    monkeypatch, request
):
    def closing_late(resource):
        request.addfinalizer(resource.close)
        return nullcontext(resource)

    monkeypatch.setattr("dashboard.database.write_guard.closing", closing_late)
    with migrating(connection):
        pass

    assert User.objects.create(username="ann").pk == User.objects.get().pk


def test_a_poll_that_is_under_way_stores_nothing(fake, migrate, monkeypatch):
    fake.poll()
    fake.put(b.workload("late"))
    monkeypatch.setattr("dashboard.collect.poll.first_drafters", lambda *_: migrate() or {})

    with pytest.raises(WritesRefused):
        fake.poll()

    assert (Workload.objects.count(), Cluster.objects.get().polls) == (5, 1)


def test_a_timed_undo_is_not_sent(fake, admin, migrate, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    act(admin, RESEARCH, "pause", until=in_hours(1))
    pass_hours(2)
    migrate()

    with pytest.raises(WritesRefused):
        periodic.act_if_due(PollTarget("prod", "prod"))

    assert len(changes(fake)) == 1


def test_an_import_takes_the_guard_before_it_looks_at_any_table(migrate):
    User.objects.create(username="ann")
    migrate()

    with closing(sqlite3.connect(":memory:")) as source:
        for model in apps.get_models(include_auto_created=True):
            source.execute(f"CREATE TABLE IF NOT EXISTS {model._meta.db_table} (id)")
        with pytest.raises(WritesRefused):
            Importer(source, print).run()


def test_after_a_migration_the_connection_gives_up_on_a_frozen_postgresql_again():
    call_command("migrate", "dashboard", verbosity=0)

    assert not getattr(connection.connection, "waits_for_ever", False)
