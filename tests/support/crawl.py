"""Follows every internal link, as one user."""

import re
from html import unescape
from urllib.parse import urljoin, urlsplit

_LINK = re.compile(r'<a [^>]*?href="([^"#]+)"|data-url="([^"]+)"')


def crawl(client, start="/"):
    """Gives each answer by its URL. Of the endless ways to filter a page, it takes one step."""
    answers, queue = {}, [start]
    while queue:
        url = queue.pop()
        if url in answers:
            continue
        answers[url] = client.get(url)
        for groups in _LINK.findall(answers[url].text):
            link = unescape("".join(groups))
            if not (link.startswith("?") and urlsplit(url).query):
                queue.append(urljoin(url, link))
    return answers
