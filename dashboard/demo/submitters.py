"""Chooses who submitted each simulated job. The names are the demo's accounts, and roles."""

from zlib import crc32

MEMBER_NAMESPACE = "vision"  # It has jobs in each cluster.
ADMIN, MEMBER = "demo-admin", "demo-member"
_ROLES = "researcher", "engineer", "pipeline"
_ACCOUNTS = {MEMBER_NAMESPACE: MEMBER, "evals": ADMIN, "driving": ADMIN}  # By their namespace.
# These jobs never end, so each account always has one of its own in each cluster.
_FIXED = {
    "jupyter-lab": MEMBER,
    "pose-estimator": MEMBER,
    "debug-shell": MEMBER,
    "policy-base": ADMIN,
    "caption-api": ADMIN,
    "forecast-tuning": "weather-researcher",
}
_ONE_UNLABELED_IN = 25


def submitter_labels(namespace: str, job_name: str) -> dict[str, str]:
    """Return the label that names a job's submitter. A few jobs have none."""
    if job_name in _FIXED:
        return {"submitter": _FIXED[job_name]}
    choice, remainder = divmod(crc32(job_name.encode()), _ONE_UNLABELED_IN)
    if remainder == 0:
        return {}
    names = [f"{namespace}-{role}" for role in _ROLES]
    if namespace in _ACCOUNTS:
        names.append(_ACCOUNTS[namespace])
    return {"submitter": names[choice % len(names)]}
