"""Folded days are stored compactly, and those of every release are read as they were written."""

import zlib

from msgspec import msgpack

from dashboard.domain.history.series import SeriesSummary
from dashboard.models import history

GIB = 2**30


def test_sums_come_back_whole_from_their_common_factor():
    quarters = {("a", "memory"): [[0, 0, 0], [900 * GIB, 0, 2**90 * GIB], [7, 11, 13]]}

    packed = history.pack_quarters(quarters)

    assert history.unpack_quarters(packed) == quarters
    assert history.sum_quarters(packed, slice(0, 2)) == {("a", "memory"): [0, 900 * GIB, 18]}


def test_an_hour_loses_only_the_fraction_of_a_byte():
    stored = SeriesSummary([0.0, 1.0278, None, GIB + 0.75, 1e30], [0.0, 2.0, None, 2.0 * GIB, 1e30])

    read = history.unpack_hours(history.pack_hours({"allocated a:memory": stored}))

    assert read == {"allocated a:memory": ([0, 1.0278, None, GIB + 1, 1e30], stored.peaks)}


def test_days_are_read_as_the_first_release_packed_them():
    quarters = zlib.compress(b'[[null,"cpu",[[1,2],[0,4]]]]')
    hours = msgpack.encode({"waiting": zlib.compress(b'{"pending":[[0.5,null],[1.0,null]]}')})

    assert history.unpack_quarters(quarters) == {(None, "cpu"): [[1, 2], [0, 4]]}
    assert history.sum_quarters(quarters, slice(0, 2)) == {(None, "cpu"): [3, 4]}
    assert history.unpack_hours(hours) == {"pending": ([0.5, None], [1, None])}


def test_the_preset_dictionary_is_the_one_that_stored_days_name():
    """RFC 1950 puts its checksum after the header. With another, those days could not be read."""
    assert history.pack_quarters({})[2:6].hex() == "685b6a7c"
