import ast
import re
import subprocess
import sys
import tarfile
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LICENCES = {"LICENSE-APACHE", "LICENSE-MIT"}


def requirements(lines):
    return {requirement.name: requirement.specifier for requirement in map(Requirement, lines)}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module


def output(*command, cwd=ROOT):
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout


@pytest.mark.parametrize(("files", "extra"), [("*.py", None), ("flower/**/*.py", "flower")])
def test_each_import_is_declared(files, extra):
    declared = requirements(PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, []))
    found = {name.split(".")[0] for file in (ROOT / "python/hushsum").glob(files) for name in imports(file)}
    assert found - sys.stdlib_module_names - {"hushsum"} == declared.keys()


def test_only_the_tested_minor_release_of_flower_is_promised():
    promised = requirements(PROJECT["optional-dependencies"]["flower"])["flwr"]
    major, minor = map(int, re.findall(r"\d+", version("flwr"))[:2])
    assert [f"{major}.{minor + step}.0" in promised for step in (-1, 0, 1)] == [False, True, False]


def test_each_published_crate_has_the_licences():
    for manifest in ROOT.glob("crates/*/Cargo.toml"):
        if tomllib.loads(manifest.read_text())["package"].get("publish", True):
            listed = output("cargo", "package", "--list", "--allow-dirty", "--quiet", cwd=manifest.parent)
            assert set(listed.splitlines()) >= LICENCES, manifest


def test_the_source_package_has_what_a_build_needs(tmp_path):
    pytest.importorskip("maturin")
    output(sys.executable, "-m", "maturin", "sdist", "--out", tmp_path)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    modules = {str(file.relative_to(ROOT)) for file in ROOT.glob("python/hushsum/**/*.py")}
    assert names >= {".cargo/config.toml", "Cargo.lock", "python/hushsum/py.typed", *LICENCES, *modules}
    assert not [name for name in names if name.endswith(".so")]
