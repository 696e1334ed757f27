"""Every example in the docstrings and the manual runs, and the reference is complete."""

import doctest
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import fastcpd as fc

ROOT = Path(__file__).parents[2]
MODULES = [fc, *(importlib.import_module(module.name) for module in pkgutil.walk_packages(fc.__path__, "fastcpd."))]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```" in page.read_text("utf-8")]
RUN_BY_CI = re.findall(r"documented (\S+) '(.*?)'", (ROOT / ".ci" / "run").read_text("utf-8"))


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield from public(value) if inspect.ismodule(value) else [(f"{module.__name__}.{name}", value)]


PUBLIC = dict(public(fc))


def test_docstrings():
    results = [doctest.testmod(module, extraglobs={"fc": fc, "np": np}) for module in MODULES]
    assert sum(result.failed for result in results) == 0
    written = sum(Path(module.__file__).read_text("utf-8").count(">>> ") for module in MODULES)
    assert sum(result.attempted for result in results) == written


def run_command(command, page):
    if not any(ROOT / name == page and re.search(pattern, command) for name, pattern in RUN_BY_CI):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys, tmp_path, monkeypatch):
    """A comment after a `print` is what it prints."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"^ *```(.*?)\n(.*?)^ *```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            assert capsys.readouterr().out.splitlines() == re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
        elif language == "sh":
            for command in code.splitlines():
                run_command(command, page)
        else:
            assert language == "text" or language.startswith("{"), "mark an example python or sh, so that it is run"


def test_the_reference_has_every_public_name():
    targets = re.findall(
        r"^\.\. auto\w+:: ([\w.]+)", (ROOT / "docs" / "reference.rst").read_text("utf-8"), re.MULTILINE
    )
    listed = [pkgutil.resolve_name(":".join(target.rsplit(".", 1))) for target in targets]
    assert [name for name, value in PUBLIC.items() if not any(value is each for each in listed)] == []


@pytest.mark.parametrize(
    "name", [name for name, value in PUBLIC.items() if inspect.isfunction(getattr(value, "py_func", value))]
)
def test_a_function_documents_its_parameters_and_result(name):
    function = inspect.unwrap(PUBLIC[name])
    sections, signature = NumpyDocString(inspect.getdoc(function)), inspect.signature(function)
    documented = [each.strip("*") for entry in sections["Parameters"] for each in entry.name.split(", ")]
    assert sorted(documented) == sorted(signature.parameters)
    assert sections["Returns"] or signature.return_annotation is None or inspect.isgeneratorfunction(function)


def test_the_readme_lists_every_page():
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"index.md", "changelog.md"}
    assert pages <= set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE))


def test_the_manual_has_every_option_of_the_command(capsys):
    with pytest.raises(SystemExit):
        importlib.import_module("fastcpd.__main__").main(["--help"])
    options = set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    assert options == set(
        re.findall(r"^\| `(--[a-z-]+)", (ROOT / "docs" / "fitting.md").read_text("utf-8"), re.MULTILINE)
    )
