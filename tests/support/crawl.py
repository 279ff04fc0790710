"""Follows every internal link, as one user."""

import re
from collections import Counter
from html import unescape
from math import inf
from urllib.parse import parse_qs, urldefrag, urljoin, urlsplit

from django.http import HttpResponse

_LINK = re.compile(r'<a [^>]*?href="([^"]+)"( data-own-time| download)?|data-url="([^"]+)"')


def links_in(url, answer, every=True):
    """Yield the links. Without `every`, skip downloads, other times, and filters of filters."""
    for href, aside, fetched in _LINK.findall("" if answer.streaming else answer.text):
        link = unescape(href or fetched)
        is_further = aside or (link.startswith("?") and urlsplit(url).query)
        if not urlsplit(link).scheme and (every or not is_further):
            yield urljoin(url, link)


def crawl(client, start="/", most_alike=inf):
    """Return each answer by its URL.

    `most_alike` limits how often one action or filter is followed on one kind of page.
    """
    answers, queue, followed = {}, [start], Counter()
    while queue:
        url = urldefrag(queue.pop()).url
        if url in answers:
            continue
        if query := parse_qs(urlsplit(url).query):
            like = url.split("/")[1], "/volcano/" in url, *query, *query.get("action", ())
            followed[like] += 1
            if followed[like] > most_alike:
                continue
        answers[url] = answer = client.get(url)
        if answer.streaming:  # Django gives only other responses their text.
            answers[url] = HttpResponse(answer.getvalue(), status=answer.status_code)
            answers[url].headers = answer.headers
        queue += links_in(url, answers[url], every=False)
    return answers
