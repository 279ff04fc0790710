"""Adds to the OpenAPI schema the refusals that any endpoint may answer with."""

from typing import Any

_TEXT = {"type": "string"}
_REFUSAL = {
    "type": "object",
    "required": ["detail"],
    "properties": {"detail": _TEXT, "code": _TEXT},
}
_BAD_REQUEST = {"type": "object", "description": "Messages by parameter or field, or a `detail`."}
_STATUSES = {
    "400": "A bad or unknown parameter or field.",
    "401": "No valid token or session.",
    "403": "Not yours to do.",
    "404": "No such object, or not yours to see.",
    "429": "Over the limit of requests. See `Retry-After`.",
    "503": "The database is down, busy or full.",
}
_OF_A_BODY = {"415": "A body of a type that this endpoint does not take."}


def add_refusals(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    result["components"]["schemas"] |= {"Refusal": _REFUSAL, "BadRequest": _BAD_REQUEST}
    for path in result["paths"].values():
        for operation in path.values():
            statuses = _STATUSES | (_OF_A_BODY if "requestBody" in operation else {})
            for status, description in statuses.items():
                name = "BadRequest" if status == "400" else "Refusal"
                body = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
                operation["responses"].setdefault(
                    status, {"description": description, "content": body}
                )
    return result
