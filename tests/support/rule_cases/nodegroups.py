"""Lists the cases of the nodegroup plugin, as its predicate decides them in v1.9 to v1.15."""

from tests.support import volcano as v
from tests.support.findings import changed
from tests.support.rule_cases.case import Case

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def plugin(*lines):
    options = "".join(f"    {line}\n" for line in lines)
    text = "actions: allocate\ntiers:\n- plugins:\n  - name: proportion\n  - name: nodegroup\n"
    return v.config_map(text=text + options)


def queue(name="q", parent="root", wants=None, avoids=None):
    affinity = {"nodeGroupAffinity": wants or {}, "nodeGroupAntiAffinity": avoids or {}}
    return v.queue(name, parent, affinity=affinity)


def node(group):
    labels = {"volcano.sh/nodegroup-name": group} if group else {}
    return changed(v.node(f"node-{group}"), metadata={"labels": labels})


def case(shared, fires, near, says, severity="error", name="q", only=""):
    finds = [(severity, name, "spec.affinity")]
    return Case(
        "nodegroup-gives-no-node", [v.queue("root"), *shared], fires, near, finds, says, only
    )


STRICT, LENIENT = plugin(), plugin("arguments: {strict: false}")
TREE = plugin("enableHierarchy: true")
PLAIN, A100 = v.queue("q"), {REQUIRED: ["a100"]}
CASES = [
    *(
        case([PLAIN], [STRICT], [near], "It has no affinity")
        for near in (
            LENIENT,
            plugin("arguments: {strict: 'false'}"),
            plugin("enablePredicate: false"),
            v.config_map("proportion"),
        )
    ),
    case([STRICT], [queue()], [queue(wants={PREFERRED: ["a100"]})], "names no node group"),
    case([STRICT], [v.queue("default")], [], "no affinity", "warning", "default"),
    case([LENIENT], [queue(avoids=A100)], [queue(avoids={PREFERRED: ["a100"]})], "rules out a100"),
    case(
        [STRICT],
        [queue(wants=A100, avoids=A100)],
        [queue(wants={REQUIRED: ["a100", "h100"]}, avoids=A100)],
        "rules out a100",
    ),
    case(
        [queue("top", wants=A100), v.queue("mid", "top"), v.queue("q", "mid")],
        [STRICT],
        [TREE],
        "no affinity",
    ),
    case([TREE, queue("top", wants=A100)], [queue("q", "top")], [v.queue("q", "top")], "names no"),
    case(
        [TREE, v.queue("q", "top")],
        [queue("top", avoids=A100)],
        [queue("top", wants=A100)],
        "its ancestor top",
    ),
    case(
        [STRICT, node("a100")],
        [queue(wants={REQUIRED: ["a-100"]})],
        [queue(wants={REQUIRED: ["a-100"], PREFERRED: ["a100"]})],
        "Did you mean a100?",
        "warning",
    ),
    case([LENIENT, PLAIN, node("a100")], [], [node("")], "every node is in one", "warning"),
    case(
        [LENIENT, PLAIN],
        [v.deployment("v1.12.2")],
        [v.deployment("v1.13.0")],
        "no affinity",
        only="cluster",
    ),
]
