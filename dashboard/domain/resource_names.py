"""Knows the names of common resources, and which of them a misspelt name stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable

_MAX_NAME_LENGTH = 100
_COMMON = (
    *("cpu", "memory", "pods", "ephemeral-storage", "hugepages-2Mi", "hugepages-1Gi"),
    *(
        "nvidia.com/gpu",
        "nvidia.com/gpu.shared",
        "amd.com/gpu",
        "google.com/tpu",
        "habana.ai/gaudi",
    ),
    *("gpu.intel.com/i915", "gpu.intel.com/xe", "vpc.amazonaws.com/efa"),
    *("aws.amazon.com/neuron", "aws.amazon.com/neuroncore", "aws.amazon.com/neurondevice"),
    *("huawei.com/Ascend910", "huawei.com/Ascend310", "huawei.com/Ascend310P"),
    *("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"),  # HAMi
    *("volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores"),
    *("volcano.sh/gpu-number", "volcano.sh/gpu-memory"),
)
_SHORT_NAMES = {"gpu": "nvidia.com/gpu", "tpu": "google.com/tpu", "mem": "memory", "ram": "memory"}
_QUOTA_PREFIX = re.compile(r"^(requests|limits)\.")  # A ResourceQuota's keys have these.
_TOP_LEVEL_DOMAIN = re.compile(r"\.[a-z]+(?=/)")
_MIG_PROFILE = re.compile(r"(?:nvidia(?:\.com)?/)?mig[-_.]?(\d+g)[-_.]?(\d+g)i?b?", re.IGNORECASE)
# Devices such as vgpu, pgpu, npu and xpu are one letter from a GPU, and exist.
_PROCESSING_UNIT = re.compile(r"(?!gg)[a-z]?[a-oq-z]pu")


class ResourceNames:
    """Holds the common resources, and those that are known to exist on one cluster."""

    def __init__(self, existing: Iterable[str] = ()) -> None:
        self._known = dict.fromkeys((*_COMMON, *sorted(existing)))
        self._by_letters = {_letters(name): name for name in reversed(self._known)} | _SHORT_NAMES
        # Two names that are one typo apart are equal once each has lost at most one character.
        self._by_shortening: defaultdict[str, list[str]] = defaultdict(list)
        for name in _COMMON:
            for shortened in _shortenings(name):
                self._by_shortening[shortened].append(name)

    def meant_by(self, name: str) -> str:
        """Return the known resource of which the name is a near miss, or else an empty string."""
        if name in self._known or len(name) > _MAX_NAME_LENGTH:
            return ""
        if profile := _MIG_PROFILE.fullmatch(name):
            meant = f"nvidia.com/mig-{profile[1]}.{profile[2]}b".lower()
            return "" if meant == name else meant
        for spelling in (name, name.replace(".com", "")):
            if meant := self._by_letters.get(_letters(spelling), ""):
                return meant
        similar = (
            known for text in _shortenings(name) for known in self._by_shortening.get(text, ())
        )
        return next((known for known in similar if not _is_other_device(name, known)), "")


def _letters(name: str) -> str:
    """Drop what people get wrong: case, punctuation, the `.com` of the domain, and a plural."""
    name = _TOP_LEVEL_DOMAIN.sub("", _QUOTA_PREFIX.sub("", name.lower()))
    return re.sub(r"[\W_]", "", name).removesuffix("s")


def _shortenings(name: str) -> list[str]:
    return [name[:index] + name[index + 1 :] for index in range(len(name) + 1)]


def _is_other_device(name: str, known: str) -> bool:
    """Tell whether a name differs as another model does: by a digit, a suffix or a kind of unit."""
    device, known_device = name.rpartition("/")[2], known.rpartition("/")[2]
    if device == known_device:
        return False
    return bool(re.search(r"\d", device) or _PROCESSING_UNIT.fullmatch(device))
