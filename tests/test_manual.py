"""The manual's snippets run, in order and in an empty folder, and its references are complete."""

import re
import shlex
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

import jaxpenreg as jpr
from jaxpenreg import cli, estimators
from jaxpenreg.cli._commands import COMMANDS

DOCS = Path(__file__).parent.parent / "docs"


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["tutorial.md", "cli.md", "saved-models.md", "glmnet.md", "scale.md", "api.md"])
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "jax.config.update" in read(page):
        # The settings must exist, but must not outlast the test.
        monkeypatch.setattr(jax.config, "update", lambda name, value: getattr(jax.config, name))
    snippets, names = re.findall(r"```(python|sh)\n(.*?)```", read(page), re.DOTALL), {}
    assert snippets
    plt.switch_backend("agg")
    with plt.rc_context():
        for language, code in snippets:
            if language == "python":
                exec(code, names)
                continue
            for program, *arguments in map(shlex.split, code.splitlines()):
                assert program == "jaxpenreg"
                assert cli.main(arguments) == 0
    plt.close("all")
    for target in re.findall(r"]\(([\w-]+\.\w+)", read(page)):
        assert (DOCS / target).exists()
        assert target.endswith(".md") or (tmp_path / target).exists()


@pytest.mark.parametrize("module", [jpr, jpr.plot, jpr.reference, estimators])
def test_the_reference_lists_every_public_name(module):
    listed = set(re.findall(r"`(?:\w+\.)*(\w+)[(`]", read("api.md")))
    assert not set(module.__all__) - listed


@pytest.mark.parametrize("command", COMMANDS)
def test_the_page_on_the_command_line_lists_every_option(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    options = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    assert {"--help"} < options <= set(re.findall(r"--[\w-]+", read("cli.md")))
