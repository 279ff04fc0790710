"""Runs Queuedeck as a platform team does: web, two workers, two beats, PostgreSQL and Redis."""

from contextlib import ExitStack, contextmanager
from itertools import count

import psycopg

from tests.support import servers
from tests.support.faults import SETTINGS, Observer, Team, messages
from tests.support.processes import Installation, running, until

PASSWORD = "the-databases-password"
MID_COMMIT = 1  # A poll has written its queues and workloads, and not yet its snapshots.
MID_ACTION = 2  # The cluster has answered a change, and that is not yet recorded.
GATES = f"""
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::int); RETURN NEW; END';
    CREATE TRIGGER gate BEFORE INSERT ON dashboard_queuesnapshot
    FOR EACH ROW EXECUTE FUNCTION gate({MID_COMMIT});
    CREATE TRIGGER gate BEFORE UPDATE ON dashboard_actionstep
    FOR EACH ROW WHEN (OLD.outcome = 'unknown') EXECUTE FUNCTION gate({MID_ACTION});
"""


class Fleet(ExitStack):
    def start(self, folder, plane):
        self.postgres = self.enter_context(servers.postgres_service(folder))
        self.redis = self.enter_context(servers.redis_service(folder))
        self._database = f"postgres://queuedeck:{PASSWORD}@127.0.0.1:{self.postgres.port}/postgres"
        self.installation = Installation(
            folder,
            DATABASE_URL=self._database,
            REDIS_URL=f"redis://127.0.0.1:{self.redis.port}",
            KUBECONFIG=plane.kubeconfig(),
            **SETTINGS,
        )
        self.team = Team(plane, "on-postgres")
        self.installation.run("migrate")
        self.query(GATES)
        self.processes, self._numbers = {}, count(1)
        for role in ("worker", "worker", "beat", "beat"):
            self.add(role)
        site = self.enter_context(self.installation.serving())
        self.processes[site.log.stem] = site.process
        self.observer = Observer(self.installation, site, self.team, self.query)
        self.observer.sees_all_made_good()

    def add(self, role):
        name, folder = f"{role}-{next(self._numbers)}", self.installation.folder
        command = ["celery", "--app", "dashboard", "--quiet", role, "--loglevel", "INFO"]
        command += ["--hostname", name] if role == "worker" else []
        environment = self.installation.environment | {"PGAPPNAME": name}
        self.processes[name] = self.enter_context(
            running(command, folder / f"{name}.log", env=environment, cwd=folder)
        )

    def named(self, role):
        return [name for name in self.processes if name.startswith(role)]

    def said(self, name):
        log = self.installation.folder / f"{name}.log"
        return messages(log, PASSWORD, *self.observer.secrets)

    def until_each_says(self, names, words):
        """Wait until each of these processes logs the words once more."""

        def times(name):
            return sum(words in message for message in self.said(name))

        earlier = {name: times(name) for name in names}
        until(lambda: all(times(name) > earlier[name] for name in names))

    def query(self, sql):
        with psycopg.connect(self._database, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def holding(self, gate):
        """Whoever comes to that point waits there."""
        with psycopg.connect(self._database, autocommit=True) as connection:
            connection.execute(f"SELECT pg_advisory_lock({gate})")
            yield

    def held(self):
        """Return the database's process and the name of ours, for each that waits at a gate."""
        return self.query(
            "SELECT pid, application_name FROM pg_stat_activity WHERE wait_event = 'advisory'"
        )

    def kill_held_worker(self):
        ((backend, name),) = until(self.held)
        self.said(name)
        self.processes.pop(name).kill()
        # PostgreSQL would finish the statement before it missed its client.
        self.query(f"SELECT pg_terminate_backend({backend}, 60000)")
        self.add("worker")
