"""`queuedeck lint`. It is no command of Django's, which alone would take too long to load."""

import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from io import TextIOWrapper

from dashboard.domain.findings import Severity
from dashboard.domain.spelling import Speller
from dashboard.lint.checking import check
from dashboard.lint.files import read_files
from dashboard.lint.reports import FORMATS, reference, say_problem, summary
from dashboard.schedulers.readers import READERS, RULES

_FLAGS = [reader.rulebook.flag for reader in READERS]


def lint(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.rules:
        print(*reference(), sep="\n")
        return 0
    if not options.paths:
        parser.error("name a file or folder, or - for standard input")
    files = read_files(options.paths)
    found, sizes = check(files, {flag.name: getattr(options, flag.name) or "" for flag in _FLAGS})
    findings = [each for each in found if each.finding.rule not in options.ignore]
    problems = [file.problem for file in files if file.problem]
    for line in FORMATS[options.format](findings, problems):
        print(line)
    sys.stdout.flush()
    for problem in problems:
        print(say_problem(problem), file=sys.stderr)
    for line in summary(findings, sizes, len(found) - len(findings)):
        print(line, file=sys.stdout if options.format == "text" else sys.stderr)
    return 2 if problems else int(any(each.finding.severity == Severity.ERROR for each in findings))


def main(arguments: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # It holds nothing, so it can just end.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(lint(arguments))


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "queuedeck lint",
        description="Checks queue manifests, with no cluster and no database.",
        epilog="It exits 1 on a finding that is an error, and 2 on input that it cannot read.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file, a folder, or - for standard input")
    add("--format", choices=FORMATS, default="text")
    add("--ignore", action="extend", type=_rules, default=[], metavar="RULE", help="repeatable")
    for name, words, choices in _FLAGS:
        if choices:
            add(f"--{name}", dest=name, choices=choices, help=words)
        else:
            add(f"--{name}", dest=name, action="store_const", const="on", help=words)
    add("--rules", action="store_true", help="describe every rule, and exit")
    return parser


def _rules(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in (each for each in names if each not in RULES):
        near = Speller(RULES).nearest(name)
        hint = f"Did you mean {near}?" if near else "--rules lists them."
        raise ArgumentTypeError(f"there is no rule {name!r}. {hint}")
    return names
