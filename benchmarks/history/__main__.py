"""Times past moments, charts, reports and runs with 100 queues and a year of a million workloads.

    python -m benchmarks.history [FOLDER] [--only WORD]

The database is made in FOLDER, unless it is there already; the default is a temporary one.
DATABASE_URL, if set, names an empty PostgreSQL database to use instead.
QUEUEDECK_DETAIL_DAYS=366 keeps the row of every workload.
--only times just the requests whose heading has that word, such as Reports.
"""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import django
from django.db import connection

from benchmarks.running import command_line, move_to, run, seconds, signed_in, timing

GPUS = "quota=default:nvidia.com/gpu"
MOMENTS = {"a usual moment": "2025-12-20T15:30:00Z", "5,000 waiting": "2026-01-01T00:30:00Z"}
MONTHS = {
    "last 30 days": "from=2025-12-02T00:55:07Z",
    "June": "from=2025-06-01&to=2025-07-01&tz=Europe/Berlin",
}
QUEUE, COHORT = "/cluster-queues/big/kueue/q7/", "/cohorts/big/kueue/all/"
LISTS = ("cohorts", "cluster-queues", "local-queues", "workloads")
GROUPINGS = ("group=cluster-queue", "label=team", "group=submitter")
RUN_ORDERS = ("ordering=-reserved_at", "ordering=-wait_seconds", "ordering=-gpu_hours")


def requests() -> dict[str, list[str]]:
    pages = ["/", "/workloads/", QUEUE, COHORT, *(f"/api/v1/{name}/" for name in LISTS)]
    charts = [
        f"{QUEUE}charts/?",
        f"{COHORT}charts/?",
        f"{COHORT}charts/?chart=members&",
        "/flavors/big/kueue/default/charts/?",
    ]
    return {
        "Now": pages,
        **{name: [f"{page}?at={at}" for page in pages] for name, at in MOMENTS.items()},
        **{
            f"Charts of one {length}": [f"{chart}{GPUS}&range={length}" for chart in charts]
            for length in ("hour", "day", "week", "month", "year")
        },
        **{
            f"Reports of {name}": [
                f"{root}/reports/{report}/?{period}&{grouping}"
                for report in ("usage", "waits", "outcomes")
                for grouping in GROUPINGS
                for root in ("", "/api/v1")
            ]
            for name, period in MONTHS.items()
        },
        "Runs of all time": ["/runs/", "/api/v1/runs/", "/runs/?submitter=user-21"],
        **{
            f"Runs of {name}": [
                *(f"/runs/?{period}&{order}" for order in RUN_ORDERS),
                *(f"/runs/?{period}&cluster_queue=q7&{order}" for order in RUN_ORDERS),
                f"/api/v1/runs/?{period}",
                f"/api/v1/runs/?{period}&cluster_queue=q7&format=csv",
            ]
            for name, period in MONTHS.items()
        },
    }


def prepare() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    run("migrate")
    django.setup()
    from benchmarks.history.year import store_a_year
    from dashboard.models import Cluster, Run, RunTemplate, Workload

    if not Cluster.objects.exists():
        print(f"Stored in {seconds(store_a_year):.0f} s")
    finished = Run.objects.filter(outcome="succeeded").count()
    print(f"{finished:,} workloads have finished; {Workload.objects.count():,} have a row")
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        else:
            cursor.execute("ANALYZE")
            cursor.execute("SELECT pg_database_size(current_database())")
        print(f"The database takes {cursor.fetchone()[0] / 1e9:.2f} GB")
    runs = Run.objects.count()
    size = sum(table_size(model._meta.db_table) for model in (Run, RunTemplate))
    print(f"Each of {runs:,} runs takes {size / runs:.0f} bytes, with indexes and templates")


def table_size(table: str) -> int:
    """Return the bytes that a table takes with its indexes, their free space included."""
    query = "SELECT pg_total_relation_size(%s)"
    if connection.vendor == "sqlite":
        query = (
            "SELECT SUM(pgsize) FROM dbstat "
            "WHERE name IN (SELECT name FROM sqlite_schema WHERE tbl_name = %s)"
        )
    with connection.cursor() as cursor:
        cursor.execute(query, [table])
        return int(cursor.fetchone()[0])


def measure(home: Path, word: str) -> None:
    move_to(home, "DATABASE_URL", "QUEUEDECK_DETAIL_DAYS")
    prepare()
    with signed_in() as browser:
        for title, paths in requests().items():
            if word in title:
                print(title)
                for path in paths:
                    print(f"  {timing(partial(browser.get, path), 7)}  {path}")
        if word in (title := "Runs of a month as one CSV"):
            export = browser.get(f"/api/v1/runs/?{MONTHS['June']}&format=csv")
            rows = export.body.count(b"\n") - 1
            print(f"{title}\n  {rows:,} rows in {export.seconds:.1f} s")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("folder", nargs="?", metavar="FOLDER")
    parser.add_argument("--only", default="", metavar="WORD")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        measure(Path(arguments.folder or scratch), arguments.only)
