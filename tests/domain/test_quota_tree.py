"""The tree keeps running sums. These tests compare them with Kueue's recursive definitions."""

from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from dashboard.domain.queues import Hierarchy, Level, QueueKey, Quota
from dashboard.domain.quota_tree import QuotaTree

INFINITE = Decimal("Infinity")
amounts = st.integers(0, 12).map(Decimal)
limits = st.none() | amounts


def key(name):
    return QueueKey(Level.COHORT, str(name))


@given(
    st.lists(
        st.tuples(st.integers(0, 99), amounts, limits, limits, amounts), min_size=1, max_size=9
    )
)
def test_available_and_maximum_follow_kueues_definitions(nodes):
    parent = {n: nodes[n][0] % n for n in range(1, len(nodes))}
    children = {n: [c for c in parent if parent[c] == n] for n in range(len(nodes))}

    def limit(n, column):
        return INFINITE if nodes[n][column] is None else nodes[n][column]

    def total(n):
        return nodes[n][1] + sum(total(c) - kept(c) for c in children[n])

    def kept(n):
        return max(0, total(n) - limit(n, 3))

    def used(n):
        return sum(max(0, used(c) - kept(c)) for c in children[n]) if children[n] else nodes[n][4]

    def available(n):
        if n == 0:
            return total(n) - used(n)
        return min(
            max(0, kept(n) - used(n)) + available(parent[n]), total(n) + limit(n, 2) - used(n)
        )

    def maximum(n):
        return total(n) if n == 0 else min(kept(n) + maximum(parent[n]), total(n) + limit(n, 2))

    leaves = [n for n in children if not children[n]]

    def key(n):
        return QueueKey(Level.CLUSTER_QUEUE if n in leaves else Level.COHORT, str(n))

    tree = QuotaTree(
        Hierarchy({key(n): key(parent[n]) if n else None for n in children}),
        {key(n): Quota("f", "cpu", *node[1:4]) for n, node in enumerate(nodes)},
        {key(n): nodes[n][4] + 5 * (n % 2) for n in leaves},
    )
    for n in leaves:
        if n % 2:
            tree.node(key(n)).add_usage(Decimal(-5))

    assert [(tree.available(key(n)), tree.maximum(key(n))) for n in leaves] == [
        (available(n), maximum(n)) for n in leaves
    ]


def test_each_member_of_a_cycle_is_a_root_and_taints_what_is_below():
    parents = {"a": "b", "b": "a", "leaf": "a", "self": "self", "orphan": "gone"}

    hierarchy = Hierarchy({key(name): key(parent) for name, parent in parents.items()})

    assert hierarchy.roots == [key("a"), key("b"), key("self"), key("orphan")]
    assert hierarchy.under_cycle == {key("a"), key("b"), key("self"), key("leaf")}


def test_a_chain_deeper_than_pythons_stack_is_walked():
    hierarchy = Hierarchy({key(n): key(n - 1) for n in range(3000)})

    assert len(hierarchy.path(key(2999))) == len(hierarchy.top_down) == 3000
