from decimal import Decimal

import pytest

from dashboard.domain.quantity import as_number, format_amount, parse_quantity

GI = 2**30


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("4Ti", 4096 * GI),
        ("500M", 500_000_000),
        ("8589934592", 8 * GI),
        ("9", 9),
        ("9000m", 9),
        ("1e3", 1000),
        ("1E3", 1000),
        ("1E", 10**18),
        ("100e-3", Decimal("0.1")),
        ("1953125Ki", 2_000_000_000),
        ("1.5Gi", 1536 * 2**20),
        (".5", Decimal("0.5")),
        ("5n", Decimal("0.000000005")),
        ("1000000000Gi", 10**9 * GI),
        ("1e400", 2**63 - 1),
        (4, 4),
        (0.5, Decimal("0.5")),
    ],
)
def test_quantities_are_exact(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize(
    "text", ["", "NaN", "Infinity", "1K", "1_000", "1e3Ki", "1e1.5", "1 Gi", "٣", "1e99999999"]
)
def test_what_kubernetes_rejects_is_rejected(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)


def test_a_huge_whole_amount_stays_exact_in_json():
    assert repr(as_number(Decimal(10**9 * GI + 1))) == "1073741824000000001"


@pytest.mark.parametrize(
    ("resource", "amount", "words"),
    [
        ("memory", 1536 * GI, "1.5 TiB"),
        ("memory", 500_000_000, "476.8 MiB"),
        ("memory", 0, "0 B"),
        ("memory", 10**9 * GI, "953.7 PiB"),
        ("ephemeral-storage", 10 * GI, "10 GiB ephemeral-storage"),
        ("cpu", 1, "1 core"),
        ("cpu", "0.001", "0.001 cores"),
        ("cpu", 1200, "1,200 cores"),
        ("nvidia.com/gpu", 12, "12 GPUs"),
        ("example.com/gpu-memory", 2048, "2,048 example.com/gpu-memory"),
    ],
)
def test_amounts_read_as_people_say_them(resource, amount, words):
    assert format_amount(resource, Decimal(amount)) == words
