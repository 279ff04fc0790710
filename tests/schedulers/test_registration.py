"""Catches what would go unnoticed when a cause, an action or a scheduler is added."""

from importlib import import_module

import pytest

from dashboard.actions.catalog import ACTIONS
from dashboard.domain.explanations import Cause
from dashboard.domain.pending_queues import UNKNOWN
from dashboard.schedulers import node_causes, stalls
from dashboard.schedulers.readers import READERS
from dashboard.schedulers.registry import SCHEDULERS
from tests.support.processes import ROOT


@pytest.mark.parametrize("name", SCHEDULERS)
def test_every_cause_has_a_title_and_is_in_the_docs(name):
    defined = vars(import_module(f"dashboard.schedulers.{name}.causes")).values()
    labels = {cause.label for cause in defined if isinstance(cause, Cause)} - {UNKNOWN}
    shared = stalls.TITLES | node_causes.LASTING_TITLES | node_causes.PASSING_TITLES
    labels |= shared.keys() & SCHEDULERS[name].words.causes.keys()
    docs = (ROOT / "docs/waiting.md").read_text()

    assert labels == SCHEDULERS[name].words.causes.keys()
    assert {label for label in labels if f"`{label}`" not in docs} == set()


@pytest.mark.parametrize("name", ACTIONS)
def test_every_action_is_in_the_docs_with_its_fields(name):
    docs = (ROOT / "docs/api.md").read_text().partition("## Actions")[2]
    fields = {key for field in ACTIONS[name].fields() for key in field.names}

    assert {word for word in (name, *fields) if f"`{word}`" not in docs} == set()


def test_lint_knows_every_scheduler():
    assert [reader.name for reader in READERS] == list(SCHEDULERS)
