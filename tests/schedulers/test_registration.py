"""What would otherwise go unnoticed when a cause, an action or a scheduler is added."""

from importlib import import_module

import pytest

from dashboard.domain.edits import Action
from dashboard.domain.explanations import Cause
from dashboard.domain.lines import UNKNOWN
from dashboard.schedulers.readers import READERS
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.views.actions.words import WORDS
from tests.support.processes import ROOT


@pytest.mark.parametrize("name", SCHEDULERS)
def test_every_cause_has_a_title_and_is_in_the_docs(name):
    defined = vars(import_module(f"dashboard.schedulers.{name}.waiting.causes")).values()
    labels = {each.label for each in defined if isinstance(each, Cause)} - {UNKNOWN}
    docs = (ROOT / "docs/waiting.md").read_text()

    assert labels == SCHEDULERS[name].words.causes.keys()
    assert {label for label in labels if f"`{label}`" not in docs} == set()


def test_every_action_that_someone_can_ask_for_has_its_button():
    assert WORDS.keys() == set(Action) - {Action.WAIT}


def test_lint_knows_every_scheduler():
    assert [each.name for each in READERS] == list(SCHEDULERS)
