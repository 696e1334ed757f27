import datetime
import itertools
import sys
from unittest import mock

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.text import Text
from support import planted, python_output

import fastcpd as fc
from fastcpd.analysis.outliers import Outliers

matplotlib.use("agg")
NAMES = ["$a$", r"$\bad{$", "_under", "5% & <b>", "two\nlines", "x" * 200]
X = xr.DataArray(
    planted((6, 5, 4), 2, noise=0.05, signed=True),
    {"$who^$": NAMES, "day": pd.date_range("2020-01-01", periods=5), "nm": [430, 400, 420, 410]},
)


@pytest.fixture(autouse=True)
def _never_shown():
    with mock.patch.object(pyplot, "show") as show:
        yield
    pyplot.close("all")
    show.assert_not_called()


def drawn_texts(figure):
    """Drawing fails on text that is taken for bad mathematics."""
    figure.draw_without_rendering()
    texts = [text for text in figure.findobj(Text) if text.get_visible()]
    assert not any(text.get_parse_math() for text in texts if text.get_text() in ("$a$", "$who^$"))
    return [text.get_text() for text in texts]


def test_components_are_bars_for_categories_and_lines_for_numbers_and_times():
    fit = fc.cp(X, 2)
    figure, factors = fc.plot.components(fit), fit.model.factors
    assert {*NAMES[:4], "two lines", "$who^$", "day", "nm"} <= set(drawn_texts(figure))
    for r, (who, day, nm) in enumerate(np.reshape(figure.axes, (2, 3))):
        assert [bar.get_width() for bar in who.patches] == factors[0][:, r].tolist()
        np.testing.assert_array_equal(day.lines[0].get_xdata(), X.day)
        np.testing.assert_array_equal(nm.lines[0].get_xydata().T, [[400, 410, 420, 430], factors[2][[1, 3, 2, 0], r]])
    (_, _, nm) = fc.plot.components(fit, components=[-1], bars=["nm"]).axes
    assert [bar.get_width() for bar in nm.patches] == factors[2][:, 1].tolist()


@pytest.mark.parametrize(
    ("labels", "is_line"),
    [
        (pd.date_range("2020", periods=3, tz="Asia/Tokyo"), True),
        (pd.period_range("2020", periods=3, freq="M"), True),
        (pd.to_timedelta([1, 2, 3], "h"), True),
        ([datetime.date(2020, 1, day) for day in (1, 2, 3)], True),
        (pd.interval_range(0, 3), False),
        ([True, False], False),
    ],
)
def test_kinds_of_label(labels, is_line):
    figure = fc.plot.components(fc.cp(fc.COO.from_frame(pd.DataFrame({"a": labels, "b": 1}), ["a", "b"]), 1))
    assert "a" in "".join(drawn_texts(figure))
    assert (len(figure.axes[0].lines), len(figure.axes[0].patches)) == ((1, 0) if is_line else (0, len(labels)))


def test_of_many_labels_the_largest_few_are_drawn():
    sizes = np.random.default_rng(0).standard_normal(20_000)
    x = xr.DataArray(fc.outer([sizes, [1, 2]]), {"word": [f"w{i}" for i in range(len(sizes))], "b": [0, 1]})
    fit = fc.cp(x, 1)
    axes = fc.plot.components(fit).axes[0]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == [f"w{i}" for i in np.argsort(-abs(sizes))[:15]]
    assert axes.get_title() == "word\n15 largest of 20,000"
    assert len(fc.plot.outliers(fit, x).axes[0].texts) == 6


def test_bare_and_tucker_models():
    figure = fc.plot.components(fc.TuckerModel(np.ones((2, 1, 2)), [np.ones((4, 2)), np.ones((3, 1)), np.eye(2)]))
    assert [len(axes.lines) for axes in figure.axes] == [1, 1, 1, 1, 0, 1]
    assert "mode_2" in drawn_texts(figure)


@pytest.mark.parametrize(
    "options", [{}, {"max_iter": 0}, {"loss": "poisson"}], ids=["plain", "no sweeps", "negative objective"]
)
def test_convergence(options):
    fit = fc.cp(np.round(50 * abs(X)), 1, n_starts=2, **options)
    figure = fc.plot.convergence(fit)
    assert "best start" in drawn_texts(figure)
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [s.history.tolist() for s in fit.starts]


def test_rank_scan():
    scan = fc.select_rank(planted((10, 9, 8), 2, noise=0.05, signed=True), [1, 2, 3], n_starts=2)
    figure = fc.plot.rank_scan(scan)
    assert "Recommended rank: 2" in drawn_texts(figure)
    np.testing.assert_array_equal(figure.axes[0].lines[1].get_ydata(), scan.table.held_out_error)


def test_outliers():
    fit = fc.cp(X, 2)
    found = fc.outliers(fit, X)
    for figure in fc.plot.outliers(found), fc.plot.outliers(fit, X, "$who^$"):
        assert set(NAMES[:4]) <= set(drawn_texts(figure))
        np.testing.assert_array_equal(figure.axes[0].collections[0].get_offsets().T, [found.leverage, found.residual])
    assert len(repr(found)) < 600


def test_bad_input_leaves_no_figure():
    fit = fc.cp(X, 1)
    for call, words in [
        (lambda: fc.plot.outliers(fit), "a fit and its tensor"),
        (lambda: fc.plot.rank_scan(fit), "the result of select_rank"),
        (lambda: fc.plot.convergence(fit.model), "the result of cp"),
        (lambda: fc.plot.components(fit, components=[1]), "out of range for 1 components"),
        (lambda: fc.plot.components(fit, bars="where"), "dimensions are"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("module", "call", "extra"), [("matplotlib.pyplot", fc.plot.components, "plot"), ("xarray", fc.to_xarray, "xarray")]
)
def test_a_missing_extra_gives_its_install_command(module, call, extra, monkeypatch):
    fit = fc.cp(X, 1)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "fastcpd-tensor\[{extra}\]"'):
        call(fit)


@pytest.mark.process
def test_importing_fastcpd_imports_no_extra():
    code = "import sys, fastcpd; print({'matplotlib', 'pandas', 'scipy.optimize', 'xarray'} & set(sys.modules))"
    assert python_output("-c", code) == "set()\n"


@pytest.mark.parametrize(
    ("leverage", "residual"),
    [([0] * 6, [0] * 6), ([0.25] * 8, [0] * 8), ([0.1] * 10, np.linspace(1, 1.1, 10)), ([0.8] * 6, [9, 0, 0, 0, 0, 0])],
    ids=["zero data", "exact fit", "no outlier", "along the edge"],
)
def test_crowded_names_stay_apart_and_inside_the_axes(leverage, residual):
    figure = fc.plot.outliers(Outliers(np.array(leverage, float), np.array(residual, float), "who", np.arange(10)))
    figure.draw_without_rendering()
    (axes,) = figure.axes
    boxes = [Text.get_window_extent(name) for name in axes.texts]
    assert len(boxes) == 6
    assert all(axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max) for box in boxes)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_residuals_that_overflow_are_refused():
    x = 1e200 * X
    with pytest.raises(ValueError, match="rescale"):
        fc.plot.outliers(fc.cp(x, 2), x)


@pytest.mark.parametrize(
    "index",
    [
        pd.PeriodIndex(["2020-03", None, "2020-04", "2020-01", "2020-02"], freq="M"),
        pd.DatetimeIndex(["2020-03", None, "2020-04", "2020-01", "2020-02"], tz="Asia/Tokyo"),
        pd.Index([3, None, 4, 1, 2], dtype="Int64"),
    ],
    ids=["periods", "zoned", "nullable"],
)
def test_a_line_leaves_out_blank_labels(index):
    fit = fc.cp(X.assign_coords(day=index), 2)
    figure = fc.plot.components(fit)
    figure.draw_without_rendering()
    assert figure.axes[1].lines[0].get_ydata().tolist() == fit.model.factors[1][[3, 4, 0, 2], 0].tolist()
