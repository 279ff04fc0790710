"""The words for labels and messages."""

import re

from django import template
from django.utils.html import escape
from django.utils.safestring import SafeString

from dashboard.domain.findings import say_sizes
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.queries.findings import Mark
from dashboard.schedulers.words import Words

register = template.Library()


@register.filter
def with_code(message: str) -> SafeString:
    """Our messages put commands in backticks."""
    return SafeString(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(message)))


@register.filter
def sizes(mark: Mark) -> str:
    return say_sizes(mark.sizes)


@register.filter
def doing(action: str) -> str:
    return action.replace("-", " ").capitalize()


@register.filter
def topic_title(topic: str) -> str:
    return "Parent" if topic == SettingTopic.COHORT else topic.capitalize()


@register.filter
def outcome_title(label: str, words: Words) -> str:
    return words.details.get(label) or words.state(label)


@register.filter
def eviction_title(reason: str, words: Words) -> str:
    return words.evictions.get(reason, reason)
