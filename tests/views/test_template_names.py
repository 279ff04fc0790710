"""A test that gets a page through Django's client also checks the names in its templates."""

import pytest
from django.http import QueryDict
from django.template import engines

from dashboard.models import Queue

GIVEN = {"found": Queue(name="vision"), "nothing": None, "asked": QueryDict()}


def render(source):
    return engines["django"].from_string(source).render(GIVEN)


@pytest.mark.parametrize(
    "source",
    [
        "{{ renamed }}",
        "{{ found.renamed }}",
        "{% if not renamed.name %}{% endif %}",
        "{% for row in renamed %}{% endfor %}",
    ],
)
def test_a_name_that_was_not_given_fails_the_test(source):
    with pytest.raises(pytest.fail.Exception, match="'renamed'"):
        render(source)


def test_a_name_that_a_template_may_lack_is_still_asked_of_an_object():
    with pytest.raises(pytest.fail.Exception, match="'hint'"):
        render("{{ found.hint }}")


def test_what_may_be_missing_shows_as_nothing():
    assert render("{{ found.name }}{{ nothing.name }}{{ asked.search }}{{ hint }}") == "vision"
