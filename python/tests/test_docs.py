import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import hushsum
import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md", "crates/*/src/**/*.md")
    for page in ROOT.glob(pattern)
)
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DECIMAL = re.compile(r"\d\.\d+")


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_their_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_table_of_cheaters_is_the_planners():
    rows = re.findall(r"^\|((?: \d+ \|){6})$", (ROOT / "docs/security.md").read_text(), re.MULTILINE)
    assert rows
    for row in rows:
        parties, *stated = map(int, re.findall(r"\d+", row))
        mean = hushsum.plan("mean", parties=parties, dim=1)["plan"]
        faulty = hushsum.plan("median", parties=parties, dim=1)["plan"]["faulty"]
        shared_by_two_quorums = 2 * mean["quorum"] - parties
        assert stated == [faulty, faulty + 1, mean["colluders"], shared_by_two_quorums, mean["dropouts"]]


def shell(script, folder):
    """What a script prints, with this interpreter as `python` and this package as `hushsum`."""
    commands = 'python() { "$PYTHON" "$@"; }; hushsum() { python -m hushsum "$@"; }'
    environment = os.environ | {
        "PYTHON": sys.executable,
        "PYTHONPATH": str(Path(hushsum.__file__).parents[1]),
    }
    with subprocess.Popen(
        ["bash", "-ec", f"{commands}\n{script}"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            printed, _ = process.communicate(timeout=300)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0
    return printed


def test_the_tutorial_trains_a_model(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    _install, *blocks = CODE_BLOCK.findall((ROOT / "docs/tutorial.md").read_text())
    for language, text in blocks:
        if language == "python":
            (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "sh":
            printed = shell(text, tmp_path)
        else:
            # Another processor or release of PyTorch trains a little differently.
            assert DECIMAL.sub("", printed).replace("\n", "") == DECIMAL.sub("", text).replace("\n", "")
            found, stated = ([*map(float, DECIMAL.findall(output))] for output in (printed, text))
            assert found == pytest.approx(stated, abs=0.1)
    first, *others = (torch.load(tmp_path / f"model-{party}.pt") for party in range(5))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
