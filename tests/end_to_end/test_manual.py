"""The manual's examples, run as a reader would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shadowplan_workers.cli.main import COMMANDS
from tests.end_to_end.test_embedded import EXAMPLE

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```', re.MULTILINE)


def shell(project, command, *, programs=Path(sys.executable).parent):
    code = int(found[1]) if (found := re.search(r"# exits (\d)", command)) else 0
    env = project.env | {"PATH": f"{programs}{os.pathsep}{project.env['PATH']}"}
    done = subprocess.run(
        command, shell=True, cwd=project.folder, env=env, input="", capture_output=True, text=True
    )
    assert done.returncode == code, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.md", "docs/python-api.md"])
def test_a_pages_commands_give_the_output_that_it_shows(project, page):
    if "shadowplan init" in (text := (ROOT / page).read_text()):
        del project.env["SHADOWPLAN_PLUGIN_DIRS"]
    checked = 0
    for language, title, body in _BLOCK.findall(text):
        if title:
            project.write(body, title)
        for line in body.splitlines() if language == "console" else ():
            if line.startswith("$ "):
                output = shell(project, line[2:])
            else:
                assert line in output
                checked += 1
    assert checked


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", _BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_page_of_commands_lists_every_command():
    listed = set(re.findall(r"`([\w-]+)[` ]", (ROOT / "docs/commands.md").read_text()))
    assert {name for section in COMMANDS.values() for name in section} <= listed


def test_every_make_target_and_link_in_the_manual_exists():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    for page in PAGES:
        text = page.read_text()
        assert set(re.findall(r"(?:^|`)make ([\w-]+)[` ]", text, re.MULTILINE)) <= targets, page
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = page.parent / link if link else page
            assert linked.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in anchors_of(linked), f"{page.name} links to #{anchor}"
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


# The only test without the test tools installed, so the only one that sees a missing dependency.
@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_works_when_installed_outside_the_checkout(project, tmp_path, origin):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv/bin"
    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        subprocess.run(
            [programs / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
        )
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([programs / "pip", "install", "-q", requirement], check=True)
    installed = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert "shadowplan" in installed and not installed & {"shared", "workers", "tests"}

    del project.env["SHADOWPLAN_PLUGIN_DIRS"]
    project.write(EXAMPLE, "main.tf.yaml")
    for command, said in [
        ("init --from conda-forge", "Installed"),
        ("apply --auto-approve", "2 added"),
        ("refresh", "no drift"),
        ("replay", "6 matched, 0 mismatched"),
        ("destroy --auto-approve", "2 destroyed"),
    ]:
        assert said in shell(project, f"shadowplan {command}", programs=programs)
