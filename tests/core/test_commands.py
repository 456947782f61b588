"""Subcommands of `lite` that plugins add."""

import json

import pytest

import lite_core as lite
from lite_core.cli import main
from tests.graphs import DIGITS


def add_arguments(parser):
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--command", type=int)


def offer(register, run, name="count", plugin="test_plugin", add_arguments=add_arguments, **options):
    command = lite.Command(name, "Count 100% of the ops.", run, add_arguments, **options)
    register(plugin, lite_commands=lambda: [command])


def test_a_command_has_its_own_options_and_status(register):
    offer(register, lambda options: options.command + len(options.inputs))
    assert main(["count", "a", "--command", "3", "b"]) == 5


def test_a_command_that_loads_models_has_the_shared_options(register):
    def run(options):
        assert lite.limits.loop_steps == 7
        assert options.load_options == {"target": ["host"], "precision": "float32", "threads": 1, "strict": True}
        assert lite.load(DIGITS, **options.load_options).context.target == "host"

    offer(register, run, loads_models=True)
    assert main(["count", "--target=host", "--threads=1", "--strict", "--limit=loop_steps=7"]) == 0


def test_a_command_may_use_the_names_of_options_that_it_does_not_share_and_have_subcommands(register):
    def add_arguments(parser):
        parser.add_subparsers().add_parser("pages").add_argument("--limit", type=int)

    offer(register, lambda options: options.limit, add_arguments=add_arguments)
    assert main(["count", "pages", "--limit=4"]) == 4


def test_help_and_plugins_list_it(register, capsys):
    offer(register, print)
    for arguments in (["--help"], ["count", "--help"]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        assert "Count 100% of the ops." in capsys.readouterr().out
    assert main(["plugins"]) == 0 and "command count" in capsys.readouterr().out


def test_other_commands_do_not_ask_for_it(register):
    calls = []
    register(lite_commands=lambda: calls.append(1))
    assert main(["run", str(DIGITS)]) == 0
    with pytest.raises(SystemExit):
        main(["--version"])
    assert not calls


def refuse(options):
    raise lite.InputError("no pages")


@pytest.mark.parametrize(
    ("run", "kind", "message"),
    [
        (refuse, "InputError", "no pages"),
        (lambda options: open("missing.png"), "FileNotFoundError", "missing.png"),  # noqa: SIM115
        (lambda options: 1 / 0, "PluginError", 'plugin "test_plugin": command "count" failed: ZeroDivisionError'),
        (lambda options: 256, "PluginError", "gave 256, not a status"),
    ],
)
def test_errors_are_shown_as_those_of_any_command(register, capsys, run, kind, message):
    offer(register, run)
    assert main(["count", "--json"]) == 1
    out, err = capsys.readouterr()
    assert json.loads(out)["kind"] == kind and message in err


def test_clashes_and_broken_commands_are_reported_and_the_rest_work(register, capsys):
    offer(register, lambda options: 3, plugin="first")
    offer(register, lambda options: 4, plugin="second")
    offer(register, print, name="run", plugin="third")
    offer(register, print, name="broken", plugin="fourth", add_arguments=lambda parser: 1 / 0)
    register("fifth", lite_commands=lambda: [lite.Command("two words", "", print)])
    problems = ['command "count" already belongs to "first"', 'command "run" is one of Lite\'s own', "'two words'"]
    assert main([]) == 0
    warnings = capsys.readouterr().err
    assert all(problem in warnings for problem in problems)
    assert (main(["count"]), main(["broken"])) == (3, 1)
    assert 'plugin "fourth": command "broken": add_arguments failed' in capsys.readouterr().err
    main(["plugins"])
    listing = capsys.readouterr().out
    assert all(problem in listing for problem in (*problems, "add_arguments failed"))


def test_the_command_of_an_unusable_plugin_says_why_it_is_missing(register, capsys):
    offer(register, print)
    lite.plugins.disable("test_plugin")
    try:
        with pytest.raises(SystemExit, match="2"):
            main(["count"])
    finally:
        lite.plugins.enable("test_plugin")
    assert 'Plugin "test_plugin" is installed but unusable' in capsys.readouterr().err
