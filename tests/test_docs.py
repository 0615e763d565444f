import doctest
import inspect
import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import jaxcode as jc
from jaxcode.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_manuals_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^jaxcode (.*)", code, re.MULTILINE):
            assert main(shlex.split(line)) == 0
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
@pytest.mark.slow
def test_the_notebooks_run_and_their_fits_converge(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells, names = json.loads(path.read_text(encoding="utf-8"))["cells"], {"__name__": "__main__"}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(line for line in cell["source"] if not line.startswith("%")), names)
    assert all(getattr(value, "converged", True) for value in names.values())


def public_functions():
    for module in (jc, jc.analysis, jc.report, jc.models):
        values = (getattr(module, name) for name in module.__all__)
        yield from (value for value in values if inspect.isfunction(value))
    model = jc.models.Model
    yield from (jc.Fit.contrast, model.fix, model.free, model.set, model.with_priors)


def test_every_public_function_documents_its_arguments_and_has_an_example():
    for function in public_functions():
        described = function.__doc__.partition("Args:")[2].partition("Example:")[0]
        arguments = described.partition("Returns:")[0]
        names = ", ".join(re.findall(r"^ +([\w, ]+): ", arguments, re.MULTILINE)).split(", ")
        expected = set(inspect.signature(function).parameters) - {"self"}
        assert set(names) - {""} == expected, function
        assert ">>> " in function.__doc__
        assert "Returns:" in function.__doc__.partition("Example:")[0] or function is jc.save


@pytest.mark.slow
def test_the_examples_in_docstrings_run(experiment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jc.models.model, "RECIPES", dict(jc.models.RECIPES))
    names = {"jc": jc, "pd": pd, "trials": experiment}
    names["fit"] = jc.fit(jc.models.efficient(experiment.range, 3), experiment, "prior")
    names["posterior"] = jc.sample(jc.models.constant(experiment.range), experiment)
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for function in public_functions():
        runner.run(parser.get_doctest(function.__doc__, names, function.__name__, None, None))
    assert runner.tries > 60 and not runner.failures
