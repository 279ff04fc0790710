"""Writes the CSV files of reports and lists."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from io import StringIO
from itertools import chain
from typing import Any

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.renderers import JSONRenderer

_FORMULA_SIGNS = ("=", "+", "-", "@")
_CHUNK_CHARACTERS = 1 << 16
_Rows = Iterable[Mapping[str, Any]]


class CsvRenderer(JSONRenderer):
    """Makes DRF accept `format=csv`. The view writes the file, so this renders only errors."""

    media_type = "text/csv"
    format = "csv"

    def render(self, data: Any, _: Any = None, renderer_context: Any = None) -> bytes:
        renderer_context["response"]["Content-Type"] = JSONRenderer.media_type
        return super().render(data)


def csv_file(name: str, columns: Sequence[str], rows: _Rows) -> HttpResponse:
    return HttpResponse(_chunks(columns, rows), headers=_headers(name))


def streamed_csv_file(name: str, columns: Sequence[str], rows: _Rows) -> StreamingHttpResponse:
    """Return a response that takes the rows one by one while it is being sent."""
    return StreamingHttpResponse(_chunks(columns, rows), headers=_headers(name))


def _headers(name: str) -> dict[str, str]:
    disposition = str(content_disposition_header(True, name))
    return {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": disposition}


def _chunks(columns: Sequence[str], rows: _Rows) -> Iterator[str]:
    text = StringIO()
    writer = csv.writer(text)
    for values in chain([columns], (map(row.get, columns) for row in rows)):
        writer.writerow(map(_cell, values))
        if text.tell() >= _CHUNK_CHARACTERS:
            yield text.getvalue()
            text.seek(0)
            text.truncate()
    yield text.getvalue()


def _cell(value: object) -> object:
    """Format a CSV cell. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float | Decimal):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
