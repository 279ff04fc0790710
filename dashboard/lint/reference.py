"""The rule reference of the docs."""

from collections.abc import Iterator

from dashboard.schedulers.common_rules import COMMON_RULES
from dashboard.schedulers.readers import READERS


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
