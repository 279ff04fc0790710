"""How well a node suits a pod, by the nodeorder and binpack plugins as they are installed."""

from dashboard.schedulers.volcano.simulation.entities import Pod, Vector

_SCORED = (0, 1)  # Cpu and memory.


def score(pod: Pod, free: Vector, offered: Vector, packs: bool) -> float:
    """Spreading and packing nearly cancel out, so their rounding often decides."""
    if not (offered[0] and offered[1]):
        return 0
    asks = dict(pod.asks)
    before = [1 - free[each] / offered[each] for each in _SCORED]
    left = [free[each] - asks.get(each, 0) for each in _SCORED]
    after = [1 - left[each] / offered[each] for each in _SCORED]
    spreading = sum(max(0, left[each]) * 100 // offered[each] for each in _SCORED) // 2
    balancing = (50 + _balance(after) - _balance(before)) // 2
    asked = [after[each] for each in _SCORED if each in asks]
    packing = 100 * sum(asked) / len(asked) if packs and asked and min(left) >= 0 else 0
    return spreading + balancing + packing


def _balance(used: Vector) -> int:
    cpu, memory = (min(1, each) for each in used)
    return int((1 - abs(cpu - memory) / 2) * 100)
