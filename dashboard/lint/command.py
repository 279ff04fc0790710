"""Implements `queuedeck lint`: its options, and its output for people, programs and GitHub.

It is not one of Django's commands, because Django alone would take too long to load."""

import json
import re
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from collections.abc import Iterator, Sequence
from io import TextIOWrapper

from dashboard.domain.findings import FindingRecord, Severity, format_severity_counts
from dashboard.domain.quantity import join_few, pluralize
from dashboard.domain.spelling import NameSuggester
from dashboard.lint.checking import LintResult, LocatedFinding, check_files
from dashboard.lint.files import STDIN, File, read_files
from dashboard.schedulers.readers import COMMON_RULES, READERS, RULES, TITLES
from dashboard.schedulers.rules import UNREAD_QUEUE

_FLAGS = [reader.rulebook.flag for reader in READERS]
_PATCH_NOTE = "skipped, as it is a Kustomize patch: check the output of `kustomize build`."


def rules_reference() -> Iterator[str]:
    """Yield the text of docs/rules.md."""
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


def _text(findings: Sequence[LocatedFinding]) -> Iterator[str]:
    for file, line, _, finding in findings:
        yield _printable(f"{file}:{line}: {finding.severity}: {_where(finding)} [{finding.rule}]")
        yield _printable(f"    {finding.full_message}")
        yield _printable(f"    Fix: {finding.fix}")


def _where(finding: FindingRecord) -> str:
    return ", ".join(filter(None, [str(finding.about).rstrip(), finding.field]))


def _json(findings: Sequence[LocatedFinding]) -> Iterator[str]:
    rows = [
        {
            "rule": finding.rule,
            "severity": finding.severity,
            "scheduler": scheduler,
            "kind": finding.about.kind,
            "namespace": finding.about.namespace or None,
            "name": finding.about.name,
            "field": finding.field or None,
            "message": finding.full_message,
            "fix": finding.fix,
            "file": file,
            "line": line,
        }
        for file, line, scheduler, finding in findings
    ]
    yield json.dumps(rows, indent=2)


def _github(findings: Sequence[LocatedFinding]) -> Iterator[str]:
    for file, line, _, finding in findings:
        level = "notice" if finding.severity == Severity.INFO else str(finding.severity)
        message = f"{_where(finding)}: {finding.full_message} {finding.fix}"
        yield _annotation(level, file, line, finding.rule, message)


def _annotation(level: str, file: str, line: int | None, title: str, message: str) -> str:
    """Return a workflow command, which GitHub shows beside the line in a pull request."""

    def escape(text: object, special: str) -> str:
        return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", _printable(str(text)))

    fields = {"title": title} if file == STDIN else {"file": file, "line": line, "title": title}
    pairs = (f"{name}={escape(value, '%:,')}" for name, value in fields.items() if value)
    return f"::{level} {','.join(pairs)}::{escape(message, '%')}"


FORMATS = {"text": _text, "json": _json, "github": _github}


def _skipped_files(result: LintResult, patches: Sequence[File]) -> Iterator[str]:
    """Name each patch of a queue, and fold the files that have no queue into one line a kind."""
    for file in patches:
        yield f"{file.name}: {_PATCH_NOTE}"
    with_queues = {file.name for file in patches} | {located.file for located in result.findings}
    unrelated = [
        file
        for file, size in result.sizes.items()
        if not (size or file.problem or file.name in with_queues)
    ]
    if skipped := [file.name for file in unrelated if file.skipped]:
        count = pluralize(len(skipped), "file")
        yield f"{count} with no queue object skipped: {join_few(skipped)}."
    if empty := [file.name for file in unrelated if file.is_named and not file.skipped]:
        yield f"{join_few(empty)}: no {TITLES} queue objects."


def _totals(result: LintResult, shown: Sequence[LocatedFinding]) -> str:
    """Say how much was checked and found, and how much was not checked."""
    sizes, gaps = result.sizes, ""
    if result.unchecked:
        gaps += f" {pluralize(len(result.unchecked), 'object')} could not be checked."
    if failed := sum(1 for file in sizes if file.problem):
        gaps += f" {pluralize(failed, 'file')} could not be read."
    if unread := [file.name for file in sizes if file.sightings]:
        gaps += f" Queues were left unread in {join_few(unread)}."
    if not (objects := sum(sizes.values())):
        why = "" if gaps else f": no queue objects in {pluralize(len(sizes), 'file')}"
        return f"Nothing was checked{why}.{gaps}"
    severities = filter(None, (located.finding.severity for located in shown))
    counts = format_severity_counts(Counter(severities)) or "no findings"
    if ignored := len(result.findings) - len(shown):
        counts += f" ({ignored:,} ignored)"
    files = pluralize(sum(1 for size in sizes.values() if size), "file")
    return f"Checked {pluralize(objects, 'object')} in {files}: {counts}.{gaps}"


def _exit_status(result: LintResult, shown: Sequence[LocatedFinding], ignored: list[str]) -> int:
    has_unread_file = any(file.problem for file in result.sizes)
    if has_unread_file or any(located.finding.rule == UNREAD_QUEUE.name for located in shown):
        return 2
    if any(located.finding.severity == Severity.ERROR for located in shown):
        return 1
    return 2 if any(fault.rule not in ignored for fault in result.unchecked) else 0


def _printable(text: str) -> str:
    """Escape control characters, so that a file cannot add a line or drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def lint(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.rules:
        print(*rules_reference(), sep="\n")
        return 0
    if not options.paths:
        parser.error("name a file or folder, or - for standard input")
    files = read_files(options.paths)
    result = check_files(files, {flag.name: getattr(options, flag.name) or "" for flag in _FLAGS})
    shown = [located for located in result.findings if located.finding.rule not in options.ignore]
    problems = [file.problem for file in files if file.problem]
    patches = [file for file in files if file.is_patch and file.may_hold_queues]
    for text in FORMATS[options.format](shown):
        print(text)
    if options.format == "github":
        for file, line, message in problems:
            print(_annotation("error", file, line, "unreadable file", message))
        for patch in patches:
            print(_annotation("notice", patch.name, None, "skipped file", f"It is {_PATCH_NOTE}"))
    sys.stdout.flush()
    for file, line, message in problems:
        where = f"{file}:{line}" if line else file
        print(_printable(f"{where}: error: {message}"), file=sys.stderr)
    for text in (*_skipped_files(result, patches), _totals(result, shown)):
        print(_printable(text), file=sys.stdout if options.format == "text" else sys.stderr)
    return _exit_status(result, shown, options.ignore)


def main(arguments: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # It holds nothing, so it can just end.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(lint(arguments))


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "queuedeck lint",
        description="Checks queue manifests, with no cluster and no database.",
        epilog="It exits 1 on a finding that is an error, and 2 on input that it does not read.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file, a folder, or - for standard input")
    add("--format", choices=FORMATS, default="text")
    text = "repeatable"
    add("--ignore", action="extend", type=_rule_names, default=[], metavar="RULE", help=text)
    for name, description, choices in _FLAGS:
        if choices:
            add(f"--{name}", dest=name, choices=choices, help=description)
        else:
            add(f"--{name}", dest=name, action="store_const", const="on", help=description)
    add("--rules", action="store_true", help="describe every rule, and exit")
    return parser


def _rule_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in RULES]:
        nearest = NameSuggester(RULES).nearest(unknown[0])
        hint = f"Did you mean {nearest}?" if nearest else "--rules lists them."
        raise ArgumentTypeError(f"there is no rule {unknown[0]!r}. {hint}")
    return names
