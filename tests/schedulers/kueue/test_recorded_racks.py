"""Replays jobs and actions on random racks, and expects what a real Kueue did after them."""

import gzip
import json
from datetime import datetime

import pytest

from tests.support.dumps import RECORDINGS, load
from tests.support.fit import check
from tests.support.forecasts import simulate
from tests.support.kueue_forecasts import jobs, uid

RACKS = RECORDINGS.with_name("kueue-racks")


def recorded(prefix):
    names = sorted(path.name.removesuffix(".json.gz") for path in RACKS.glob(f"{prefix}-*"))
    assert names
    return pytest.mark.parametrize("name", names)


def load_trial(name):
    trial = json.loads(gzip.decompress((RACKS / f"{name}.json.gz").read_bytes()))
    load(*trial["items"], at=datetime.fromisoformat(trial["at"]))
    return trial


@recorded("fit")
def test_the_fit_check_names_the_victims_that_kueue_chose(admin, name):
    trial = load_trial(name)

    answer = check(admin, *trial["job"], namespace=trial["namespace"])

    victims = sorted(victim["workload"]["job"]["name"] for victim in answer["victims"]["named"])
    foreseen = {"outcome": answer["outcome"], "victims": victims, "pods": answer["pods_now"]}
    assert foreseen == trial["happened"]


@recorded("action")
def test_a_preview_names_what_kueue_started_and_evicted(db, name):
    trial = load_trial(name)
    job = uid(trial["job"])
    changes = {"set-priority": {"priorities": {job: 1000}}, "deactivate": {"active": {job: False}}}

    forecast = simulate(**changes[trial["action"]])

    foreseen = {"starts": sorted(jobs(forecast.starts)), "evicts": sorted(jobs(forecast.evicts))}
    assert foreseen == trial["happened"]
