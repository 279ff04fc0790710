"""Findings for people, for programs, and for GitHub's view of a pull request."""

import json
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from io import TextIOWrapper

from dashboard.domain.findings import Severity, say_sizes
from dashboard.domain.quantity import say_count
from dashboard.domain.spelling import Speller
from dashboard.lint.checking import Located, check
from dashboard.lint.files import STDIN, File, FileProblem, read_files
from dashboard.schedulers.readers import READERS, RULES, TITLES
from dashboard.schedulers.rules import COMMON_RULES

_FLAGS = [reader.rulebook.flag for reader in READERS]


def reference() -> Iterator[str]:
    yield "# Rules\n"
    yield (
        "What [findings and `queuedeck lint`](findings.md) look for, each with its worst severity. "
        "This page is the output of\n`queuedeck lint --rules`."
    )
    common = {rule.name for rule in COMMON_RULES}
    sections = {
        reader.title: [rule for rule in reader.rulebook.rules if rule.name not in common]
        for reader in READERS
    }
    for title, rules in {**sections, "Either scheduler": COMMON_RULES}.items():
        yield f"\n## {title}"
        for rule in rules:
            yield f"\n### {rule.name}\n"
            yield f"**{rule.title}** ({rule.severity}). {rule.about}\n"
            yield f"Fix: {rule.fix}"


def _text(findings: Sequence[Located], problems: Sequence[FileProblem]) -> Iterator[str]:
    for file, line, _, each in findings:
        where = ", ".join(filter(None, [str(each.about), each.field]))
        yield printable(f"{file}:{line}: {each.severity}: {where} [{each.rule}]")
        yield printable(f"    {each.full_message}")
        yield printable(f"    Fix: {each.fix}")


def _json(findings: Sequence[Located], problems: Sequence[FileProblem]) -> Iterator[str]:
    rows = [
        {
            "rule": each.rule,
            "severity": each.severity,
            "scheduler": scheduler,
            "kind": each.about.kind,
            "namespace": each.about.namespace or None,
            "name": each.about.name,
            "field": each.field or None,
            "message": each.full_message,
            "fix": each.fix,
            "file": file,
            "line": line,
        }
        for file, line, scheduler, each in findings
    ]
    yield json.dumps(rows, indent=2)


def _github(findings: Sequence[Located], problems: Sequence[FileProblem]) -> Iterator[str]:
    for file, line, _, each in findings:
        level = "notice" if each.severity == Severity.INFO else str(each.severity)
        where = ", ".join(filter(None, [str(each.about), each.field]))
        yield _annotation(level, file, line, each.rule, f"{where}: {each.full_message} {each.fix}")
    for problem in problems:
        yield _annotation("error", problem.file, problem.line, "unreadable file", problem.message)


def _annotation(level: str, file: str, line: int | None, title: str, message: str) -> str:
    def escaped(text: str, also: str = "") -> str:
        return printable(text).translate({ord(each): f"%{ord(each):02X}" for each in "%" + also})

    place = {} if file == STDIN else {"file": file, "line": line}
    fields = (
        f"{name}={escaped(str(v), ':,')}" for name, v in {**place, "title": title}.items() if v
    )
    return f"::{level} {','.join(fields)}::{escaped(message)}"


FORMATS: dict[str, Callable[[Sequence[Located], Sequence[FileProblem]], Iterator[str]]] = {
    "text": _text,
    "json": _json,
    "github": _github,
}


def say_problem(problem: FileProblem) -> str:
    line = f":{problem.line}" if problem.line else ""
    return printable(f"{problem.file}{line}: error: {problem.message}")


def summary(findings: Sequence[Located], sizes: Mapping[File, int], ignored: int) -> Iterator[str]:
    for file, size in sizes.items():
        if file.skipped:
            yield printable(f"{file.name}: skipped, as it is {file.skipped}.")
        elif file.is_named and not (size or file.problem):
            yield printable(f"{file.name}: no {TITLES} queue objects.")
    unread = sum(bool(file.problem) for file in sizes)
    failure = f" {say_count(unread, 'file')} could not be read." * bool(unread)
    if not (objects := sum(sizes.values())):
        read = len(sizes) - unread
        why = f": no queue objects in {say_count(read, 'file')}" * bool(read or not unread)
        yield f"Nothing was checked{why}.{failure}"
        return
    found = say_sizes(Counter(filter(None, (each.finding.severity for each in findings))))
    yield (
        f"Checked {say_count(objects, 'object')} in "
        f"{say_count(sum(map(bool, sizes.values())), 'file')}: {found or 'no findings'}"
        f"{f' ({ignored:,} ignored)' * bool(ignored)}.{failure}"
    )


def printable(text: str) -> str:
    """A name from a file must not start a line of its own, or drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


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
