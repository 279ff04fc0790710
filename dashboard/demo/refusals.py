"""Defines the errors with which the simulated API server and its webhooks refuse a request."""


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code = code
        failure = {"apiVersion": "v1", "kind": "Status", "status": "Failure"}
        self.status = {**failure, "code": code, "message": message}


def denial(code: int, webhook: str, reason: str) -> Refusal:
    return Refusal(code, f'admission webhook "{webhook}" denied the request: {reason}')


def invalid(field: str, value: object, reason: str) -> str:
    return f'{field}: Invalid value: "{value}": {reason}'
