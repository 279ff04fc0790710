"""Reads the recordings of what the real Kueue did."""

import json
from datetime import datetime

from tests.support.dumps import RECORDINGS, load_bytes, recording

STEPS = sorted(
    str(path.relative_to(RECORDINGS)).removesuffix(".truth.json.gz")
    for path in RECORDINGS.glob("*/*.truth.json.gz")
)

SCENARIOS = sorted({step.partition("/")[0] for step in STEPS})


def truth_of(step):
    return json.loads(recording(f"{step}.truth.json"))


def load_step(step):
    at = datetime.fromisoformat(truth_of(step)["recordedAt"])
    return load_bytes(recording(f"{step}.json"), at=at)


def steps_of(scenario):
    return [step for step in STEPS if step.startswith(f"{scenario}/")]
