"""Holds the import contracts of pyproject.toml."""

import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[2]


def lint_imports(root):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_the_source_keeps_the_contracts():
    run = lint_imports(ROOT)
    assert run.returncode == 0, run.stdout + run.stderr


def test_no_files_import_each_other_in_a_circle_not_even_for_types():
    graph = grimp.build_graph("processor", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "processor.settings" in imports["processor.rules.policy"]  # For a type only.
    TopologicalSorter(imports).prepare()


def test_an_upward_import_and_a_clock_in_the_rules_are_caught(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(ROOT / "processor", tmp_path / "processor")
    (tmp_path / "processor/rules/stray.py").write_text("import time\nimport processor.cli\n")
    run = lint_imports(tmp_path)
    assert run.returncode == 1
    assert "processor.rules.stray -> processor.cli" in run.stdout
    assert "processor.rules.stray -> time" in run.stdout
