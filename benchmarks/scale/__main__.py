"""Decides which measurements run, and in which order."""

import signal
import sys

from benchmarks.scale import report
from benchmarks.scale.clusters import shapes
from benchmarks.scale.clusters.hosting import Host
from benchmarks.scale.installation import Installer
from benchmarks.scale.measures import scenarios
from benchmarks.scale.measures.usual import MainTable
from benchmarks.scale.options import USUAL, Options, parse
from benchmarks.scale.processes import Failure
from benchmarks.scale.results import Results
from benchmarks.servers.programs import NotInstalled, find


def run(installer: Installer, options: Options) -> None:
    report.say(f"# Queuedeck at scale\n\n{report.describe_machine()}")
    folder, sizes = options.folder, sorted(set(options.sizes))
    if options.churn_minutes:
        scenarios.measure_steady_churn(installer, shapes.usual(folder, sizes[-1]), options)
        return
    results = Results()
    try:
        for size in sizes if set(USUAL) & set(options.only) else ():
            MainTable(installer, shapes.usual(folder, size), size, options, results).measure()
    finally:
        results.print_table()
    if "shapes" in options.only:
        scenarios.measure_awkward_shapes(installer, shapes.usual(folder, sizes[-1]), options)
    if "clusters" in options.only:
        scenarios.measure_many_clusters(installer, shapes.usual(folder, sizes[0]), options)
    if "demo" in options.only:
        scenarios.measure_demo_start(installer)


def require_programs(options: Options) -> None:
    needed = ["etcd", "kube-apiserver", "kubectl", "openssl"]
    if "clusters" in options.only:
        needed.append("redis-server")
    if "clusters" in options.only or "PostgreSQL" in options.databases:
        needed.append("postgres")
    if missing := [name for name in needed if not find(name)]:
        raise Failure(f"Not on PATH: {', '.join(missing)}. See benchmarks/scale/README.md.")


def main() -> None:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.stop:
            if not (hosts := Host.all_in(options.folder)):
                raise Failure(f"No server is kept in {options.folder}.")
            for host in hosts:
                host.stop()
        else:
            require_programs(options)
            report.progress(f"API servers are kept in {options.folder}, and run until --stop")
            with Installer() as installer:
                run(installer, options)
    except (Failure, NotInstalled, FileExistsError, NotADirectoryError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
