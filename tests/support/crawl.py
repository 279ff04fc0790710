"""Follows every internal link, as one user."""

import re
from collections import Counter
from html import unescape
from math import inf
from urllib.parse import parse_qs, urljoin, urlsplit

_LINK = re.compile(r'<a [^>]*?href="([^"#]+)"(?! data-own-time)|data-url="([^"]+)"')


def crawl(client, start="/", most_alike=inf):
    """Gives each answer by its URL. Of the endless ways to filter a page, it takes one step.
    It takes none to another time.

    `most_alike` limits how often one action or filter is followed on one kind of page.
    """
    answers, queue, followed = {}, [start], Counter()
    while queue:
        url = queue.pop()
        if url in answers:
            continue
        if query := parse_qs(urlsplit(url).query):
            like = url.split("/")[1], *query, *query.get("action", ())
            followed[like] += 1
            if followed[like] > most_alike:
                continue
        answers[url] = client.get(url)
        for groups in _LINK.findall(answers[url].text):
            link = unescape("".join(groups))
            if not (link.startswith("?") and urlsplit(url).query):
                queue.append(urljoin(url, link))
    return answers
