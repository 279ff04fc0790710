"""Addresses, and tabs."""

from django import template
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from dashboard.queries.addresses import address
from dashboard.queries.findings import list_address, work_address

register = template.Library()
register.filter("url", address)
register.filter("findings_url", list_address)
register.filter("work_url", work_address)


@register.simple_tag(takes_context=True)
def tab(context: template.RequestContext, route: str, title: str, query: str = "") -> SafeString:
    is_current = context["request"].resolver_match.url_name == route
    current = SafeString(' aria-current="page"' * is_current)
    return format_html('<a href="{}{}"{}>{}</a>', reverse(route), query, current, title)
