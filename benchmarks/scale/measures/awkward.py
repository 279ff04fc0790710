"""The table of the awkward shapes."""

from benchmarks.scale import report
from benchmarks.scale.clusters import shapes
from benchmarks.scale.clusters.cluster import Cluster
from benchmarks.scale.installation import Installation, Installer
from benchmarks.scale.measures import pages, polls, sync
from benchmarks.scale.options import Options

_MOST_REQUESTS = 5


def measure(installer: Installer, usual: Cluster, options: Options) -> None:
    engine = options.databases[0]
    report.heading(f"Awkward shapes, on {engine}")
    report.say(f"One run each, and the slowest of up to {_MOST_REQUESTS} requests for a page.\n")
    titles = ("No change, CPU", f"{options.changes} changes, CPU", "Slowest page", "Largest page")
    report.table_head("Shape", "First sync", "Peak memory", *titles)
    for name in options.shapes:
        title, shaped = shapes.AWKWARD[name](options.folder, usual)
        with shaped as cluster, installer.new(engine, cluster) as installation:
            report.table_row(title, *_cells(cluster, installation, options))


def _cells(cluster: Cluster, installation: Installation, options: Options) -> list[str]:
    first = sync.first_sync(cluster, installation).cost
    installation.database.settle()
    later = polls.measure(cluster, installation, 1, options.changes)
    with installation.serving() as site:
        requests = min(options.requests, _MOST_REQUESTS)
        timed = list(pages.measure(installation, site, requests, is_brief=True))
    slowest, largest = pages.slowest(timed), pages.largest(timed)
    return [
        report.seconds(first.seconds),
        report.megabytes(max(first.peak_bytes, later.peak_bytes)),
        report.milliseconds(later.quiet.ours),
        report.milliseconds(later.busy.ours),
        f"{report.milliseconds(slowest.whole.seconds)} ({slowest})",
        f"{report.kilobytes(largest.whole.size)} ({largest})",
    ]
