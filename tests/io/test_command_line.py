import io
import re

import numpy as np
import pytest
from support import finish, planted, start_python

import fastcpd as fc
from fastcpd.__main__ import main

NOISY = planted((12, 11, 10), 3, noise=0.05, signed=True)


def field(text, name):
    return float(re.search(rf"^{name} +(\S+)", text, re.MULTILINE)[1])


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.process
def test_a_first_run_says_that_it_compiles(tmp_path):
    cold, warm = (finish(start_python("-m", "fastcpd", cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path)) for _ in range(2))
    assert (cold.returncode, warm.returncode, warm.stderr) == (0, 0, "")
    assert "compiling" in cold.stderr
    assert field(warm.stdout, "relative error") == pytest.approx(0.01, rel=0.02)


def test_amino(amino_path, capsys):
    main([str(amino_path), "--rank", "3"])
    assert 1 - field(capsys.readouterr().out, "relative error") >= 0.97494


@pytest.mark.parametrize("array", [NOISY, np.asfortranarray(NOISY), NOISY.astype(">f8"), (9 * NOISY).astype("i2")])
def test_options_reach_the_fit(array, tmp_path, capsys):
    np.save(tmp_path / "x.npy", array)
    main([str(tmp_path / "x.npy"), "--rank", "2", "--nonnegative", "--seed", "7"])
    fit, out = fc.cp(array, 2, constraints=fc.NonNegative(), rng=7), capsys.readouterr().out
    assert field(out, "relative error") == pytest.approx(fit.rel_error, rel=1e-6)
    assert field(out, "sweeps") == fit.n_iter
    assert field(out, "time") >= 0


@pytest.mark.parametrize("name", ["sparse.tns", "sparse.tns.gz", "sparse.npz", "dense.txt", "model.txt"])
def test_every_format(name, tmp_path, capsys):
    model = fc.cp(NOISY, 3).model
    dense = fc.to_tensor(model)
    fc.write_tensor(tmp_path / name, {"s": fc.COO.from_dense(dense), "d": dense, "m": model}[name[0]])
    main([str(tmp_path / name), "--rank", "2"])
    assert field(capsys.readouterr().out, "relative error") == pytest.approx(fc.cp(dense, 2).rel_error, rel=1e-5)


@pytest.mark.parametrize(
    ("content", "arguments", "words"),
    [
        (None, "--rank 2", "cannot read"),
        (npy(NOISY), "", "--rank is needed"),
        (npy(NOISY), "--rank 0", "rank must be at least 1"),
        (npy(NOISY), "--rank two", "--rank: invalid int"),
        (npy(NOISY), "--rank 99999999999999", "rank"),
        (npy(NOISY), "--rank 2 --seed -1", "--seed must be at least 0"),
        (npy(NOISY)[:-8], "--rank 2", "is damaged"),
        (npy(NOISY).replace(b"(12", b"((2"), "--rank 2", "is damaged"),
        (b"", "--rank 2", "no numbers"),
        (b"1 1 2.0\n1 2\n", "--rank 2", "line 2: there are 2 numbers"),
        (npy(np.array([[None]])), "--rank 2", "pickled objects"),
        (npy(np.ones(3)), "--rank 2", "2 or more modes"),
        (npy(NOISY * 1j), "--rank 2 --nonnegative", "complex"),
        (npy(NOISY * np.nan), "--rank 2", "no known cell"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(content, arguments, words, tmp_path, capsys):
    path = tmp_path / "x.npy"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit) as stopped:
        main([str(path), *arguments.split()])
    out, err = capsys.readouterr()
    err = re.sub("^compiling kernels.*\n", "", err)  # with a cold cache
    assert (stopped.value.code, out, err.count("\n")) == (2, "", 1)
    assert words in err


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_gaps_starts_and_counts(loss, tmp_path, capsys):
    counts = np.random.default_rng(0).poisson(9 * planted((12, 11, 10), 3)).astype(float)
    counts[::2, 3] = np.nan
    np.save(tmp_path / "x.npy", counts)
    main([str(tmp_path / "x.npy"), "--rank", "2", "--starts", "3", "--loss", loss])
    fit, out = fc.cp(counts, 2, n_starts=3, loss=loss), capsys.readouterr().out
    assert field(out, "relative error") == pytest.approx(fit.rel_error, rel=1e-6)
    assert field(out, "missing") == 60
    assert ", ".join(f"{start.objective:.7g}" for start in fit.starts) in out


@pytest.mark.parametrize(
    ("text", "arguments", "how", "shape"),
    [
        (
            "id,i,j,x\n1,1,1,5\n2,2,3,7\n",
            "--modes i j --values x",
            "indices from 1 in 'i', 'j'; values in 'x'",
            "2 x 3",
        ),
        ("a,b,c\n1,2,9\n3,1,17\n", "--modes a,b,c", "labels in 'a', 'b', 'c'; rows counted", "2 x 2 x 2"),
        ("a;b;c\n1;2;9\n3;1;1,5\n", "--modes matrix --values a c --decimal ,", "without the columns 'b'", "2 x 2"),
        ("matrix\n2\n2 3\n1\n4\n2\n5\n3\n6\n", "--order F", "matrix: column by column", "2 x 3"),
    ],
)
def test_it_says_what_to_pass_and_how_it_read_the_file(text, arguments, how, shape, tmp_path, capsys):
    (tmp_path / "x.csv").write_text(text)
    command = [str(tmp_path / "x.csv"), "--rank", "1"]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert arguments.split()[0] in capsys.readouterr().err
    main([*command, *arguments.split()])
    assert re.match(rf"read as .*{how}.*\ntensor .*, {shape},", capsys.readouterr().out)


def test_a_complex_array_with_gaps(tmp_path, capsys):
    x = NOISY * (1 + 2j)
    x[0, 0, :3] = np.nan
    np.save(tmp_path / "x.npy", x)
    main([str(tmp_path / "x.npy"), "--rank", "2", "--output", str(tmp_path / "fit.npz")])
    assert "missing         3 cells" in capsys.readouterr().out
    np.testing.assert_allclose(fc.to_tensor(fc.load(tmp_path / "fit.npz")), fc.to_tensor(fc.cp(x, 2)))
