"""CSV that a spreadsheet takes for data, and never for formulas."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from rest_framework.renderers import JSONRenderer

_FORMULA_SIGNS = ("=", "+", "-", "@")


class CsvRenderer(JSONRenderer):
    """Lets `format=csv` through. The view writes the file, so this only ever gets an error."""

    media_type = "text/csv"
    format = "csv"

    def render(self, data: Any, _: Any = None, renderer_context: Any = None) -> bytes:
        renderer_context["response"]["Content-Type"] = JSONRenderer.media_type
        return super().render(data)


def csv_file(name: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> HttpResponse:
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = str(content_disposition_header(True, name))
    writer = csv.writer(response)
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return response


def _cell(value: object) -> str:
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
