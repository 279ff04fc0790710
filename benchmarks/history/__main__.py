"""Times past moments, charts and reports with 100 queues and a year of a million workloads.

    python -m benchmarks.history [FOLDER]

The database is made in FOLDER, unless it is there already; the default is a temporary one.
DATABASE_URL, if set, names an empty PostgreSQL database to use instead.
QUEUEDECK_DETAIL_DAYS=366 keeps the row of every workload.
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
                for root, grouping in (("", "group=cluster-queue"), ("/api/v1", "label=team"))
            ]
            for name, period in MONTHS.items()
        },
    }


def prepare() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    run("migrate")
    django.setup()
    from benchmarks.history.year import store_a_year
    from dashboard.models import Cluster, Ending, Workload

    if not Cluster.objects.exists():
        print(f"Stored in {seconds(store_a_year):.0f} s")
    finished = Ending.objects.filter(reason="succeeded").count()
    print(f"{finished:,} workloads have finished; {Workload.objects.count():,} have a row")
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        else:
            cursor.execute("ANALYZE")
            cursor.execute("SELECT pg_database_size(current_database())")
        print(f"The database takes {cursor.fetchone()[0] / 1e9:.2f} GB")


def measure(home: Path) -> None:
    move_to(home, "DATABASE_URL", "QUEUEDECK_DETAIL_DAYS")
    prepare()
    with signed_in() as browser:
        for title, paths in requests().items():
            print(title)
            for path in paths:
                print(f"  {timing(partial(browser.get, path), 7)}  {path}")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("folder", nargs="?", metavar="FOLDER")
    with TemporaryDirectory() as scratch:
        measure(Path(parser.parse_args().folder or scratch))
