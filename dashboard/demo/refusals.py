"""How the simulated API server says no."""


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code = code
        self.status = {
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code,
            "message": message,
        }


def denial(code: int, webhook: str, reason: str) -> Refusal:
    return Refusal(code, f'admission webhook "{webhook}" denied the request: {reason}')


def invalid(field: str, value: object, reason: str) -> str:
    return f'{field}: Invalid value: "{value}": {reason}'
