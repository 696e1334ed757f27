"""The command that writes the benchmarks' tables into the manual."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.harness.suite import Suite, all_suites
from benchmarks.report import __main__ as command
from benchmarks.report import pages, running, summaries, tables

ROOT = Path(__file__).parents[2]


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """A copy of the pages. Returns a function that reads every file in it."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def suite(monkeypatch):
    """Stands in for a suite, whose cases give these rows or raise these errors."""
    monkeypatch.setattr(command, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    suites = {}
    monkeypatch.setattr(running, "_suite", suites.__getitem__)

    def define(name, outcomes, **hooks):
        def measure(_, label):
            if isinstance(outcomes[label], BaseException):
                raise outcomes[label]
            return outcomes[label]

        suites[name] = type(name, (Suite,), {"cases": list(outcomes), "measure": measure, **hooks})()

    return define


def test_the_summaries_are_those_of_the_tables(manual):
    """If not, run `python -m benchmarks.report --redraw`."""
    texts = pages.read()
    derived = summaries.derived_files(texts)
    assert {page: derived[page] for page in texts} == texts


def test_every_suite_has_one_table(manual):
    assert sorted(section.suite for section in pages.sections(pages.read())) == sorted(all_suites())


def test_a_suite_rewrites_its_table_and_what_follows_from_it(manual, suite):
    before, chart = {each.suite: each for each in pages.sections(pages.read())}, summaries.CHART.read_bytes()
    outcomes = {"a|b": {"speedup": 8.0}, r"\1": {"speedup": 0.5}, "noisy": {"speedup": -3.0}, "alone": {"ms": 2.0}}
    suite("sweep", outcomes | {"real": NotImplementedError("there is no data")})
    command.main(["--write", "sweep"])
    texts = pages.read()
    after = {each.suite: each for each in pages.sections(texts)}
    written = after.pop("sweep")
    assert after == {name: each for name, each in before.items() if name != "sweep"}
    assert tables.columns(written.table) == {
        "case": [r"a\|b", r"\1", "noisy", "alone"],
        "speedup": ["8.00", "**0.50 (slower)**", "lost in noise", ""],
        "ms": ["", "", "", "2.00"],
    }
    assert "| **geometric mean** | 2.00 |" in written.table
    assert "Skipped, since there is no data: real." in written.table
    for page in pages.README, pages.PERFORMANCE:
        assert "#one-dense-sweep) | 2.00× | **0.50× (slower)** | 1 of 2 |" in texts[page]
    assert f"Python {sys.version.split()[0]}" in written.machine
    assert texts[pages.PERFORMANCE].count(written.machine) > texts[pages.PERFORMANCE].count(f": {written.machine} -->")
    assert summaries.CHART.read_bytes() != chart
    assert written.title in "".join(ElementTree.parse(summaries.CHART).getroot().itertext())


def test_a_small_share_of_the_roofline_is_averaged():
    table = tables.of_rows({"a": {"roofline": 0.0001}, "b": {"roofline": 1.0}})
    assert "| **geometric mean** | 0.01 |" in table


def test_summarised_rows_count_each_of_their_cases(manual, suite):
    def summarise(_, rows):
        return {
            "three": {"inputs": 3, "slower": 2, "speedup": 1.0, "lowest speedup": rows["x"]["speedup"]},
            "one": {"inputs": 1, "slower": 0, "speedup": 16.0, "lowest speedup": 16.0},
        }

    suite("sweep", {"x": {"speedup": 0.004}}, summarise=summarise)
    command.main(["--write", "sweep"])
    assert "#one-dense-sweep) | 2.00× | **0.004× (slower)** | 2 of 4 |" in pages.read()[pages.PERFORMANCE]


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), "130"), (MemoryError(), "these suites failed.*sweep")]
)
def test_a_run_that_stops_changes_nothing(manual, suite, error, status):
    before = manual()
    suite("sweep", {"first": {"speedup": 2.0}, "second": error})
    with pytest.raises(SystemExit, match=status):
        command.main(["--write", "sweep"])
    assert manual() == before


def test_a_suite_that_fails_or_is_skipped_keeps_its_table_and_the_next_one_runs(manual, suite):
    before = set(pages.sections(pages.read()))
    suite("sweep", {"a": ValueError()})
    suite("tucker", {"a": NotImplementedError()})
    suite("mttkrp", {"a": {"speedup": 2.0}})
    with pytest.raises(SystemExit, match=r"stay: sweep$"):
        command.main(["--write", "sweep", "tucker", "mttkrp"])
    assert [section.suite for section in set(pages.sections(pages.read())) - before] == ["mttkrp"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--write sweep swep", "no table for swep"), ("swep", "no suite 'swep'"), ("timing", "no suite 'timing'")],
)
def test_an_unknown_suite_is_refused_before_any_runs(manual, capsys, arguments, message):
    before = manual()
    with pytest.raises(SystemExit, match="2"):
        command.main(arguments.split())
    assert message in capsys.readouterr().err
    assert manual() == before


def test_a_lost_marker_is_refused(manual, capsys):
    pages.SCALE.write_text(pages.SCALE.read_text("utf-8").replace("<!-- end -->", "", 1), "utf-8")
    with pytest.raises(SystemExit, match="2"):
        command.main(["--redraw"])
    assert "lacks its <!-- end -->" in capsys.readouterr().err


def test_a_table_from_another_method_is_no_headline(manual):
    table = tables.of_rows({"a": {"speedup": 123.0}})
    for method, is_headline in ("equal tries", True), ("unequal tries", False):
        texts = summaries.derived_files(
            pages.with_table(pages.read(), "sweep", f"Chip (x, y), 2 cores; {method}", table)
        )
        assert ("#one-dense-sweep) | 123×" in texts[pages.README]) == is_headline
        assert f"`sweep`, measured on Chip (x, y) with {method}." in texts[pages.PERFORMANCE]
    assert "| 0 of 1 | Chip (x, y), unequal tries |" in texts[pages.PERFORMANCE]


def test_a_case_that_loses_on_one_mode_counts_as_lost(manual, suite):
    suite("mttkrp", {"a": {"speedup": 2.0, "lowest speedup": 0.9}, "b": {"speedup": 2.0, "lowest speedup": 1.5}})
    command.main(["--write", "mttkrp"])
    assert "#dense-mttkrp) | 2.00× | **0.90× (slower)** | 1 of 2 |" in pages.read()[pages.README]
