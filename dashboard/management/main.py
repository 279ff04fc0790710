"""The `queuedeck` command starts here."""

import os
import signal
import sys
from importlib import import_module
from threading import Timer, main_thread

from dashboard.heap import collect_seldom

USAGE = """\
usage: queuedeck COMMAND [OPTIONS]

  serve    Serve the pages and the API, and poll. Try `queuedeck serve --demo`.
  poll     Poll once, then exit.
  doctor   Say what it can reach, read and do, and what is missing.
  load     Take `kubectl get` output as one poll of a read-only cluster.
  lint     Check queue manifests, with no cluster and no database.
  tidy     Fold history, and forget what is past retention.
  backup   Copy the SQLite database while it is in use.
  import   Copy a SQLite database or backup into the configured, empty database.
  forget   Delete all that is stored of a cluster.
  token    Print a new API token for a user.
  link     Print a one-time sign-in link for a user.

`queuedeck COMMAND --help` gives its options. Django's own commands work too,
among them `migrate` and `changepassword`."""
_INTERRUPTED = 128 + signal.SIGINT
_READER_GONE = 141  # 128 + SIGPIPE, as a shell reports it.


def main() -> None:
    try:
        try:
            _run(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again in its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_READER_GONE)


def _run(arguments: list[str]) -> None:
    """Dispatch the command. Each branch imports what it needs, so that `lint` starts at once."""
    match arguments:
        case [] | ["-h" | "--help" | "help"]:
            print(USAGE)
        case ["--version"]:
            print(import_module("importlib.metadata").version("queuedeck"))
        case ["lint", *rest]:
            import_module("dashboard.lint.command").main(rest)
        case ["help", "lint"]:
            import_module("dashboard.lint.command").main(["--help"])
        case _:
            _run_django_command(arguments)


def _run_django_command(arguments: list[str]) -> None:
    import logging

    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line

    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    # These flags stand for settings, which are read before any command parses its options.
    if "--allow-actions" in arguments:
        os.environ["QUEUEDECK_ALLOW_ACTIONS"] = "true"
    if "--demo" in arguments:
        os.environ["QUEUEDECK_DEMO"] = "true"
        for name in ("DATABASE_URL", "DATABASE_URL_FILE", "REDIS_URL", "REDIS_URL_FILE"):
            os.environ.pop(name, None)
    try:
        import_module("dashboard.settings")  # Django would hold its error back until later.
    except ImproperlyConfigured as error:
        sys.exit(f"queuedeck: {error}")
    collect_seldom()
    logging.captureWarnings(True)
    # Exit in order on SIGTERM too, so that `atexit` kills the exec plugins that still run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = interrupt_again
    try:
        execute_from_command_line(["queuedeck", *arguments])
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Repeat an interrupt that Python has dropped because it arrived while a finalizer ran."""
    if lost.exc_type is KeyboardInterrupt:
        Timer(0.1, signal.pthread_kill, (main_thread().ident, signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(lost)
