"""What all the commands have in common."""

import re
import shlex
from collections import defaultdict

import pytest
import typer

from dgdeploy.cli import app

COMMANDS = typer.main.get_command(app).commands
OWN_VALUES = {("build", "--backend")}  # only some of the backends build


def uses_of_each_option():
    """`--out` is left out: it names what each command makes."""
    uses = defaultdict(dict)
    for name, command in COMMANDS.items():
        for option in command.params:
            if option.param_type_name == "option" and option.opts[0] != "--out":
                uses[option.opts[0]][name] = option
    return uses


USES = uses_of_each_option()


@pytest.mark.parametrize("name", COMMANDS)
def test_its_help_has_examples_that_parse(cli, name):
    shown = cli(name, "--help")
    examples = re.findall(rf"^    dgdeploy {name}\b(.*)", shown.stdout, re.MULTILINE)
    assert (shown.status, bool(examples)) == (0, True)
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_parameter_has_help_and_says_what_it_takes(name):
    for parameter in COMMANDS[name].params:
        assert re.match(r"[^\[]+\.", parameter.help or ""), parameter.name
        assert parameter.metavar or getattr(parameter, "is_flag", False), parameter.name


@pytest.mark.parametrize("flag", [flag for flag, uses in USES.items() if len(uses) > 1])
def test_an_option_reads_the_same_in_every_command(flag):
    """A command may add sentences of its own."""
    assert len({re.split(r"\.(?: |$)", option.help)[0] for option in USES[flag].values()}) == 1
    assert len({option.metavar for name, option in USES[flag].items() if (name, flag) not in OWN_VALUES}) == 1


def test_the_same_thing_has_one_name():
    names = defaultdict(set)
    for flag, uses in USES.items():
        for option in uses.values():
            names[re.split(r"\.(?: |$)", option.help)[0]].add(flag)
    assert [flags for flags in names.values() if len(flags) > 1] == []


@pytest.mark.parametrize("arguments", [[], ["-h"]])
def test_the_list_of_commands_cuts_no_summary_short(cli, monkeypatch, arguments):
    monkeypatch.setenv("COLUMNS", "80")
    status, stdout, _ = cli(*arguments)
    summaries = dict(re.findall(r"^  (\w+)  +(.+)", stdout, re.MULTILINE))
    assert (status, list(summaries)) == (0, list(COMMANDS))
    assert [summary for summary in summaries.values() if summary.endswith("...")] == []


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        ("pridict", "No such command 'pridict'", "`dgdeploy --help`"),
        ("train data", "--out", "`dgdeploy train --help`"),
        ("train data --out", "--out", "--help"),
        ("train data --out run --lr 0.1", "--lr", "--set KEY=VALUE"),
        ("sweep data --out runs --recipe quick --epochs 3", "--epochs", "--set KEY=VALUE"),
        ("predict m.onnx a.jpg --topk 2", "--topk", "--top-k"),
        ("predict m.onnx a.jpg --top-k 0", "--top-k", "`dgdeploy predict --help`"),
        ("export run --out m.onnx --precision fp8", "--precision", "fp16"),
        ("inspect a.onnx b.onnx", "b.onnx", "`dgdeploy inspect --help`"),
    ],
)
def test_a_mistyped_command_gets_one_line_like_any_other_error(cli, arguments, cause, remedy):
    status, stdout, stderr = cli(*arguments.split())
    assert (status, stdout, stderr.count("\n"), stderr[:7]) == (2, "", 1, "error: ")
    assert cause in stderr
    assert remedy in stderr
