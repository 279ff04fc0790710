"""Checks what a newcomer relies on: one meaning for each class name, and true paths in the docs."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

from dashboard.schedulers.registry import SCHEDULERS

ROOT = Path(__file__).parent.parent
SOURCE = [path for package in ("dashboard", "api") for path in (ROOT / package).rglob("*.py")]


def test_only_the_two_schedulers_have_classes_of_the_same_name():
    modules = defaultdict(list)
    for path in SOURCE:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and node.name not in ("Command", "Migration"):
                modules[node.name].append(path.relative_to(ROOT))

    def are_counterparts(paths):
        owners = [name for path in paths for name in SCHEDULERS if name in str(path)]
        layers = {path.parts[1] for path in paths}
        return len(layers) == 1 and len(set(owners)) == len(paths)

    repeated = {name: paths for name, paths in modules.items() if len(paths) > 1}
    assert "Snapshot" in repeated
    assert {name for name, paths in repeated.items() if not are_counterparts(paths)} == set()


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_every_path_in_the_architecture_guide_exists(scheduler):
    guide = (ROOT / "docs/architecture.md").read_text().replace("NAME", scheduler)
    paths = set(re.findall(r"`([\w/]+(?:/|\.py|\.html|\.md|\.tpl))`", guide)) - {"__init__.py"}
    bases = ROOT, ROOT / "dashboard", ROOT / "dashboard/schedulers" / scheduler

    assert "collect/commit.py" in paths
    assert {path for path in paths if not any((base / path).exists() for base in bases)} == set()


def test_no_test_module_imports_another():
    modules = Path(__file__).parent.rglob("*.py")
    pattern = re.compile(r"^from tests[\w.]*\.test_\w+ import", re.MULTILINE)

    assert [module.name for module in modules if pattern.search(module.read_text())] == []
