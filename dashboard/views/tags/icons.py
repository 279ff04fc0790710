"""Icons, and the badges that carry one."""

from functools import cache

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString
from lucide.templatetags.lucide import lucide

from dashboard.domain.queues import Level

register = template.Library()

_ICONS = {
    Level.COHORT: "network",
    Level.CLUSTER_QUEUE: "layers",
    Level.LOCAL_QUEUE: "inbox",
    "open": "circle-check",
    "paused": "circle-pause",
    "closing": "circle-dot-dashed",
    "closed": "circle-slash",
    "broken": "triangle-alert",
    "terminating": "trash-2",
    "unknown": "circle-question-mark",
    "pending": "hourglass",
    "reserved": "bookmark",
    "admitted": "circle-play",
    "inactive": "circle-slash",
    "finished": "flag",
    "deleted": "trash-2",
    "succeeded": "circle-check",
    "unchanged": "equal",
    "failed": "circle-x",
    "resume": "play",
    "close": "circle-slash",
    "drain": "circle-arrow-down",
    "set-quota": "sliders-horizontal",
    "shrink": "minimize-2",
    "move": "arrow-right-left",
    "maintenance": "wrench",
    "set-priority": "arrow-up-down",
    "deactivate": "circle-slash",
    "reactivate": "play",
    "undo": "undo-2",
    "cancel": "x",
    "scheduled": "clock",
    "running": "loader",
    "skipped": "skip-forward",
    "cancelled": "x",
    "partial": "triangle-alert",
    "namespace": "folder",
    "workload": "box",
    "flavor": "cpu",
    "starts": "circle-check",
    "preempts": "arrow-left-right",
    "waits": "hourglass",
    "never": "octagon-x",
    "error": "octagon-alert",
    "warning": "triangle-alert",
    "silenced": "bell-off",
    "resolved": "circle-check",
    "quota": "sliders-horizontal",
    "policy": "scale",
    "state": "toggle-left",
    "gains": "trending-up",
    "loses": "trending-down",
}


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    """Takes a level, a state, or the name of a Lucide icon."""
    return SafeString(
        lucide(_ICONS.get(name, name), size=None, **{"class": "icon", "aria_hidden": "true"})
    )


@register.simple_tag
@cache
def badge(state: str, title: str = "") -> SafeString:
    return format_html(
        '<span class="badge is-{}">{}{}</span>', state, icon(state), title or state.capitalize()
    )
