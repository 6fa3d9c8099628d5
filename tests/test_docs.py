"""The README and docs/: their examples run, and what they name exists."""

import pkgutil
import re
import tomllib
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from dgdeploy.manifest import ONNX_METADATA_KEY
from dgdeploy.training.recipe import Recipe, built_in_recipes
from tests.manual.belongings import belongings
from tests.manual.pages import PAGES, README, ROOT, anchors, links, spans, steps
from tests.manual.parsing import DGDEPLOY, NOT_RUN, parse
from tests.manual.reader import Reader, shrink_jobs

OPTIONS_OF_OTHER_PROGRAMS = {"--node-rank", "--master-addr", "--disable-usage-stats", "--opt_out", "--cpus"}
SOURCE_PATH = r"(?:(?:dgdeploy|tests|benchmarks|checks|edge|docs)/[\w./-]*|[\w/]+\.py)"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def commands(page):
    return [step.text for step in steps(page) if step.language == "sh"]


def options_of(*commands):
    return {name for command in commands for option in command.params for name in option.opts}


@each([page for page in PAGES if any(steps(page))])
def test_its_examples_run_in_order(page, request, cli, tiny_run, tmp_path, monkeypatch):
    # `tiny_run` is asked for here so that it trains before recipes shrink.
    monkeypatch.chdir(tmp_path)
    shrink_jobs(monkeypatch)
    torch.manual_seed(0)
    np.random.seed(0)
    with ExitStack() as stack:
        reader = Reader(cli, belongings(request), stack)
        for step in steps(page):
            print(f"$ {step.text}")  # a failure shows how far it got
            reader.follow(step)


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_each_excuse_for_not_running_a_command_is_needed(pattern):
    assert any(re.search(pattern, command) for page in PAGES for command in commands(page))


@each(PAGES)
def test_its_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+]\((docs/[^)]+)\)", README.read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == PAGES[1:]


@each(PAGES)
def test_its_options_and_commands_exist(page):
    for span in spans(page):
        name = span.removeprefix("dgdeploy ").partition(" ")[0]
        if span.startswith("dgdeploy ") or name in DGDEPLOY.commands:
            known = options_of(DGDEPLOY, *[DGDEPLOY.commands[name]] if name != "--help" else [])
        else:
            known = options_of(DGDEPLOY, *DGDEPLOY.commands.values()) | OPTIONS_OF_OTHER_PROGRAMS
        assert set(re.findall(r"(?<![\w-])--\w[\w-]*", span)) <= known | {"--help"}, span
        if re.match(r"make |dgdeploy \w+ \w.* --", span):  # a whole command
            parse(span)


@each(PAGES)
def test_its_recipes_exist(page):
    named = re.findall(r"--recipe ([a-z][\w.-]*)", page.read_text(encoding="utf-8"))
    assert {name for name in named if not name.endswith(".toml")} <= set(built_in_recipes())


@each(PAGES)
def test_its_python_names_and_source_paths_exist(page):
    for span in spans(page):
        for name in set(re.findall(r"(?<![\w./-])dgdeploy(?:\.\w+)+", span)) - {ONNX_METADATA_KEY}:
            pkgutil.resolve_name(name)
        is_package = page.name == "architecture.md" and re.fullmatch(r"[\w/]+/", span) and span != "pacs/"
        if is_package or (re.fullmatch(SOURCE_PATH, span) and "PART" not in span):
            assert (ROOT / span).exists() or any((ROOT / "dgdeploy").rglob(span)), span


@each(PAGES)
def test_its_extras_exist(page):
    projects = [tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "edge")]
    known = {extra for project in projects for extra in project["optional-dependencies"]}
    named = {found[1] for span in spans(page) if (found := re.fullmatch(r"\[([a-z]\w+)]", span))}
    assert named <= known


def test_every_command_and_setting_is_in_the_manual():
    said = [text for page in PAGES for text in (*spans(page), *commands(page))]
    assert set(Recipe.model_fields) <= set(said)
    assert set(DGDEPLOY.commands) <= {text.split()[1] for text in said if text.startswith("dgdeploy ")}
