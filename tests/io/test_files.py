import gzip
import io
import os
import zipfile

import numpy as np
import pytest
import pyttb
from support import full

import fastcpd as fc
from fastcpd import checks
from fastcpd.io import files, lines

ENTRIES = "1 1 1 1.5\n2 3 1 -2\n12 1 2 3e-2\n"
HEADED = f"sptensor\n3\n12 3 2\n3\n{ENTRIES}"
EXPECTED = fc.COO([[0, 0, 0], [1, 2, 0], [11, 0, 1]], [1.5, -2, 0.03])
RNG = np.random.default_rng(0)
AWKWARD = np.array([0.1, 1 / 3, -1e-300, 5e-324, 1.7976931348623157e308, 0, np.inf, np.nan])


@pytest.fixture(params=[2, 1 << 15], ids=["many chunks", "one chunk"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK", request.param)

    def read_content(content, **options):
        (tmp_path / "x.tns").write_bytes(content.encode() if isinstance(content, str) else content)
        return fc.read_tensor(tmp_path / "x.tns", **options)

    return read_content


def assert_same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found.coords, expected.coords)
    np.testing.assert_array_equal(found.values, expected.values)


SPELLINGS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "semicolons": lambda text: text.replace(" ", ";"),
    "spreadsheet": lambda text: text.replace(" ", ",").replace("\n", ",,\n,,,\n"),
    "quoted": lambda text: "".join('"' + line.replace(" ", '","') + '"\n' for line in text.splitlines()),
    "spaces": lambda text: text.replace(" ", "   ").replace("\n", " \n  "),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \t\n"),
    "comments": lambda text: "# 1 2\n" + text.replace("\n", " # é\n// 3 4\n"),
    "a Latin-1 comment": lambda text: b"# \xe9\n" + text.encode(),
    "no last newline": lambda text: text.rstrip(),
    "upper case": str.upper,
    "a title": lambda text: "Tensor of trips in 2020\n\n" + text,
    "float indices": lambda text: text.replace("2 3 1 ", "2.0 3.0 1. ").replace("12 1 2", "1.2e+01 +1 2"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("text", [ENTRIES, HEADED], ids=["plain", "headed"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_a_sparse_file(read, text, spelling):
    assert_same(read(SPELLINGS[spelling](text)), EXPECTED)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_a_model(read, spelling):
    text = "ktensor\n2\n2 1\n2\n3 4\nmatrix\n2\n2 2\n1 2\n3 4\nfacmatrix\n2\n1 2\n5\n6\n"
    weights, factors = read(SPELLINGS[spelling](text))
    assert [array.tolist() for array in (weights, *factors)] == [[3, 4], [[1, 2], [3, 4]], [[5, 6]]]


@pytest.mark.parametrize("text", ["My tensor\n1 1 5\n1 2 7\n", "\t1\t\t1\t5\n\t1\t\t2\t7\n", "1 1\t5#a,b\n1 2\t7#c,d"])
def test_entries_that_are_no_table(read, text):
    assert read(text).to_dense().tolist() == [[5, 7]]


def test_a_point_in_a_tensor_format_is_a_decimal_point(read):
    for header in "", "sptensor\n1\n2\n2\n":
        assert read(header + "1\t1.200\n2\t3.400\n").values.tolist() == [1.2, 3.4]
    assert read("sptensor\n1\n2\n1\n1;1.200\n", decimal=".").values.tolist() == [1.2]


@pytest.mark.parametrize("read", [1 << 15], indirect=True)
def test_text_that_could_take_for_ever(read):
    for line in "1" + ", " * 60 + "2 3", "1 1 " + "1" * 200_000 + "x":
        with pytest.raises(ValueError, match=r"x\.tns: (line 1|field larger)"):
            read(line)
    assert_same(read("# a\n" * 100_000 + ENTRIES), EXPECTED)


def test_dense_order(read):
    assert read("tensor\n2\n2 3\n1\n2\n3\n4\n5\n6").tolist() == [[1, 3, 5], [2, 4, 6]]
    for text, options in [
        ("matrix\n2\n2 3\n1\n2\n3\n4\n5\n6", {"order": "C"}),
        ("matrix\n2\n2 3\n1\n4\n2\n5\n3\n6", {"order": "F"}),
        ("matrix\n2\n2 3\n1 2 3\n4 5 6", {}),
        ("facmatrix\n2\n2 3\n1\n2\n3\n4\n5\n6", {}),
    ]:
        assert read(text, **options).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert read("matrix\n2\n1 2\n1\n2").tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "options", "coords", "shape"),
    [
        ("2 3 7", {}, [1, 2], (2, 3)),
        ("2 0 7", {}, [2, 0], (3, 1)),
        ("2 3 7", {"index_base": 0}, [2, 3], (3, 4)),
        ("2 3 7", {"index_base": np.uint64(1)}, [1, 2], (2, 3)),
        ("2 3 7", {"shape": (5, 5)}, [1, 2], (5, 5)),
        ("sptensor indices-start-at-zero\n2\n5 5\n1\n2 3 7", {}, [2, 3], (5, 5)),
        ("sptensor indices-start-at-zero\n2\n5 5\n1\n2 3 7", {"index_base": 1}, [1, 2], (5, 5)),
        ("9007199254740993 1 7", {}, [2**53, 0], (2**53 + 1, 1)),
    ],
)
def test_one_entry_and_its_base(read, text, options, coords, shape):
    assert_same(read(text, **options), fc.COO([coords], [7], shape))


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("# c\n1 1 1\n\n1 2 2\n1 3\n", {}, "line 5: there are 2 numbers, where 3 were expected"),
        ("1 1 1\n1 2 2\n1 3 3 3\n", {}, "line 3: there are 4 numbers"),
        ("1 1 1\n1 two 2\n", {}, "line 2: 'two' is not a number"),
        ("one 1 1\n1 2 2\n", {}, r"its columns \['one', '1', '1'\] do not show"),
        ("1 1 1\nthe end\n", {}, "line 2: 'the' is not a number"),
        ("1 1 1_0\n", {}, "line 1: '1_0' is not a number"),
        ("1 1 1,5\n1 2 2,5\n", {}, "line 1: '1,5' is not a number; write decimals with a point"),
        ("1 1 1\n\n#\n1 2 2\n1 1.5 3\n", {}, "line 5: 1 1.5 is not an index"),
        ("1 1 1\n-1 1 1\n", {}, "line 2: -1 1 is not an index"),
        ("1 1 1\nnan 1 1\n", {}, "line 2: nan 1 is not an index"),
        ("1e30 1 1\n", {}, "line 1: .* is not an index"),
        ("1 1 1\n0 1 1\n", {"index_base": 1}, "line 2: 0 1 is not an index, counting from 1"),
        ("1 1 1\n3 1 1\n", {"shape": (2, 2)}, r"line 2: 3 1 is not an index into shape \(2, 2\)"),
        (HEADED.replace("12 3 2", "12 2 2"), {}, r"line 6: 2 3 1 is not an index into shape \(12, 2, 2\)"),
        (HEADED.replace("2\n3\n1", "2\n4\n1"), {}, "line 7: the file ends after 3 entries, but the header promises 4"),
        (HEADED.replace("2\n3\n1", "2\n2\n1"), {}, "line 7: the file goes on"),
        (HEADED[:-8], {}, "line 7: there are 2 numbers"),
        (HEADED[:11], {}, "line 2: the file ends before the shape"),
        (HEADED.replace("12 3 2", "12 3"), {}, "line 3: expected the shape, 3 whole numbers"),
        (HEADED.replace("sptensor", "sptensor indices-start-at-two"), {}, "line 1: expected indices-start-at-one"),
        (HEADED.replace("sptensor", "sptnsor"), {}, "line 2: expected indices and a value, or one of sptensor"),
        (HEADED, {"shape": (12, 3, 3)}, r"it has shape \(12, 3, 2\), but shape is given as \(12, 3, 3\)"),
        ("tensor\n3\n100000 100000 100000\n1\n", {}, "line 4: the file ends after 1 values"),
        ("ktensor\n2\n2 1\n1\n3\nmatrix\n2\n1 1\n1\n", {}, r"line 8: factor 0 has shape \(1, 1\)"),
        ("matrix\n2\n2 2\n1\n2\n3\n4\n", {}, "pass order='F' if the Tensor Toolbox wrote it"),
        ("matrix\n2\n2 2\n1 2 3 4\n", {}, "pass order='F'"),
        ("matrix\n3\n2 1 2\n1\n2\n3\n4\n", {}, "pass order='F'"),
        ("matrix\n2\n2 2\n1 2\n3 4\n", {"order": "F"}, "line 4: each line holds a row"),
        (HEADED, {"order": "C"}, "it is a sptensor file, to which order cannot apply"),
        (HEADED, {"modes": "matrix"}, "to which modes cannot apply"),
        (HEADED, {"order": "K"}, "order must be one of"),
        ("sptensor\n1\n2\n2\n1;950\n2;1.200\n", {}, "line 6: '1.200' may mean 1200"),
        ("0,1,2\n1,1,5\n", {}, "line 1: these may be column numbers"),
        ("%%MatrixMarket matrix coordinate real general\n%\n3 3 1\n1 1 5\n", {}, "line 1: this is a Matrix Market"),
        ('1,1,"1,234"\n2,2,"2,500"\n', {}, "line 1: .* is not a number"),
        ("1 1 2\n#N/A 2 3\n", {}, "line 2: '#N/A' is not a number"),
        ("1 1 1.#INF\n", {}, "line 1: '1.#INF' is not a number"),
        ("NA NA NA 5\n1 1 1 2\n", {}, "line 1: 'NA' is not a number"),
        (ENTRIES.encode("utf-16"), {}, "UTF-8"),
        ("# nothing\n", {}, "no numbers"),
        (gzip.compress(HEADED.encode())[:-12], {}, "truncated"),
        (b"PK\x03\x04 and no more", {}, "damaged"),
        (ENTRIES, {"index_base": 2}, "index_base must be 0, 1 or None"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_faults_are_named(read, text, options, words):
    with pytest.raises(ValueError, match=words):
        read(text, **options)


def test_a_flipped_bit_in_a_gzipped_array(tmp_path, read):
    fc.write_tensor(tmp_path / "x.npy", np.ones(3))
    content = bytearray(gzip.compress((tmp_path / "x.npy").read_bytes(), 0))
    content[-10] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        read(content)


def npy(data=b"", **changes):
    """A .npy file whose header need not be true."""
    header = repr({"descr": "<f8", "fortran_order": False, "shape": (1,)} | changes).encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + data


def npz(method=zipfile.ZIP_STORED, **changes):
    arrays = {"coords": npy(bytes(8), shape=(1, 1)), "values": npy(bytes(8)), "shape": npy(b"\2", descr="u1")}
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in (arrays | changes).items():
            archive.writestr(f"{name}.npy", content)
    return file.getvalue()


def with_listing(offset, new):
    """A sound .npz file, but for a field in the first entry of its list of members."""
    content = bytearray(npz())
    place = content.index(b"PK\1\2") + offset
    content[place : place + len(new)] = new
    return content


DAMAGED = {
    "a vast shape": (npy(shape=(10**6, 10**6)), "too short for an array of shape"),
    "a vast shape, gzipped": (gzip.compress(npy(shape=(10**6, 10**6))), "too short for an array of shape"),
    "a vast shape, zipped": (npz(values=npy(shape=(10**12,))), "too short for an array of shape"),
    "a negative length": (npy(bytes(8), shape=(-1,)), "no array has shape"),
    "a length past 64 bits": (npy(shape=(0, 2**70)), "no array has shape"),
    "items of no size": (npy(shape=(10**18,), descr="V0"), "no array has shape"),
    "no dtype": (npy(descr=()), "header cannot be read"),
    "a deep header": (b"\x93NUMPY\1\0\x28\x23" + b"-" * 8999 + b"1", "header cannot be read"),
    "a shape too small": (npy(bytes(16)), "goes on past the array"),
    "no character": (npy(b"\xff" * 4, descr="<U1"), "other than Unicode"),
    "times in steps of 0": (npy(bytes(8), descr="<M8[0s]"), "times has no unit"),
    "times with no unit": (npy(bytes(8), descr="<M8"), "times has no unit"),
    "a member that is no array": (npz(values=b"text"), "header cannot be read"),
    "another compression": (npz(zipfile.ZIP_BZIP2), "compressed in a way"),
    "a newer zip": (with_listing(6, b"\xff"), "zip file version"),
    "a password": (with_listing(8, b"\1"), "encrypted"),
    "a vast member": (with_listing(24, b"\0\0\0\xf0"), "too short for the arrays"),
    "a member before the start": (npz()[:-6] + b"\0\0\1\0\0\0", "too short for the arrays"),
}


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("kind", DAMAGED)
def test_damaged_arrays_are_refused(tmp_path, kind, mapped):
    content, words = DAMAGED[kind]
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(ValueError, match=f"x: .*{words}"):
        fc.read_tensor(tmp_path / "x", mapped=mapped)


def test_an_array_larger_than_memory_can_only_be_mapped(tmp_path, monkeypatch):
    fc.write_tensor(tmp_path / "x.npy", np.eye(40))
    monkeypatch.setattr(checks, "memory_limit", lambda: 10_000)
    monkeypatch.setattr(checks, "_ALWAYS_FITS", 0)
    np.testing.assert_array_equal(fc.read_tensor(tmp_path / "x.npy", mapped=True), np.eye(40))
    with pytest.raises(ValueError, match="its array needs"):
        fc.read_tensor(tmp_path / "x.npy")


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
@pytest.mark.parametrize("name", ["x.tns", "x.npy", "x.npy.gz"])
def test_a_pipe(tmp_path, name):
    fc.write_tensor(tmp_path / name, np.eye(2))
    out, into = os.pipe()
    os.write(into, (tmp_path / name).read_bytes())
    os.close(into)
    with open(out):
        np.testing.assert_array_equal(fc.read_tensor(f"/dev/fd/{out}", mapped=True), np.eye(2))


def test_large_unsigned_coordinates_stay_exact(tmp_path):
    np.savez(tmp_path / "x.npz", coords=np.uint64([[2**60 + 3]]), values=[1], shape=[2**61])
    assert fc.read_tensor(tmp_path / "x.npz", index_base=1).coords.tolist() == [[2**60 + 2]]


def test_unsigned_coordinates_do_not_wrap_around(tmp_path):
    np.savez(tmp_path / "x.npz", coords=np.uint8([[0, 1]]), values=[1], shape=[300, 300])
    with pytest.raises(ValueError, match=r"coords\[0\] is \[-1, 0\]"):
        fc.read_tensor(tmp_path / "x.npz", index_base=1)


def test_a_foreign_npz(tmp_path):
    np.savez(tmp_path / "x.npz", data=np.ones(3))
    with pytest.raises(ValueError, match=r"needs the arrays coords, values, shape, but it has \['data'\]"):
        fc.read_tensor(tmp_path / "x.npz")


@pytest.mark.parametrize("name", ["x.tns", "x.TXT.GZ", "x.npz", "x"])
@pytest.mark.parametrize(
    "tensor",
    [
        fc.COO(RNG.integers(1, 2**31, (8, 3)), AWKWARD, (2**31, 2**62, 2**31)),
        fc.COO([[2**31 - 1, 1]], np.float32([0.1])),
        fc.COO([], [], (2, 3)),
    ],
)
def test_sparse_round_trip(tmp_path, name, tensor):
    fc.write_tensor(tmp_path / name, tensor)
    assert_same(fc.read_tensor(tmp_path / name), tensor)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz", "x.npy", "x.npy.gz"])
@pytest.mark.parametrize("tensor", [AWKWARD.reshape(2, 1, 4), RNG.random((300, 301), "f4").T, np.eye(2, dtype=bool)])
def test_dense_round_trip(tmp_path, name, tensor):
    fc.write_tensor(tmp_path / name, tensor)
    np.testing.assert_array_equal(fc.read_tensor(tmp_path / name), tensor)


def test_files_cross_to_and_from_pyttb(tmp_path):
    model = fc.CPModel(RNG.random(2), [RNG.random((length, 2)) for length in (3, 4, 5)])
    dense, path = full(model) * (RNG.random((3, 4, 5)) < 0.5), str(tmp_path / "x.tns")
    dense[-1] = 0  # only the header knows of this slice

    def there_and_back(tensor):
        fc.write_tensor(path, tensor)
        theirs = pyttb.import_data(path)
        pyttb.export_data(theirs, path)
        return theirs, fc.read_tensor(path)

    theirs, ours = there_and_back(dense)
    np.testing.assert_array_equal([theirs.data, ours], [dense] * 2)
    theirs, ours = there_and_back(fc.COO.from_dense(dense))
    np.testing.assert_array_equal([theirs.full().data, ours.to_dense()], [dense] * 2)
    theirs, ours = there_and_back(model)
    for weights, factors in (theirs.weights, theirs.factor_matrices), ours:
        np.testing.assert_array_equal(np.vstack([weights, *factors]), np.vstack([model.weights, *model.factors]))


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, failure):
    def half_written(_):
        yield "sptensor\n"
        raise failure

    (tmp_path / "x.tns").write_text(ENTRIES)
    monkeypatch.setattr(files, "as_text", half_written)
    with pytest.raises(failure):
        fc.write_tensor(tmp_path / "x.tns", EXPECTED)
    assert ((tmp_path / "x.tns").read_text(), os.listdir(tmp_path)) == (ENTRIES, ["x.tns"])


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    fc.write_tensor(tmp_path / "link", EXPECTED)
    assert_same(fc.read_tensor(tmp_path / "real"), EXPECTED)
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [("x.npz.gz", EXPECTED, "cannot be gzipped"),
     ("x.npy", EXPECTED, "holds a dense"), ("x.npz", np.eye(2), "holds a dense"),
     ("x.tns", np.eye(2) * 1j, "real numbers"),
     ("x.tns", fc.TuckerModel(np.eye(2), [np.eye(2)] * 2), "Tucker")],
)  # fmt: skip
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, tensor, words):
    with pytest.raises((ValueError, TypeError), match=words):
        fc.write_tensor(tmp_path / name, tensor)
    assert not os.listdir(tmp_path)


def test_the_fields_sample_files(data_folder):
    def sample(name):
        return fc.read_tensor(data_folder / "formats" / name, order="C" if name == "pyttb/matrix.tns" else None)

    for name, shape, nnz in [
        ("splatt/small.tns", (2, 3, 2), 6),
        ("splatt/small4.tns", (2, 2, 3, 3), 8),
        ("splatt/small4_zeroidx.tns", (3, 3, 4, 3), 8),
        ("pyttb/sptensor.tns", (5, 4, 3), 18),
        ("tensor_toolbox/sptensor_small.tns", (3, 3, 3), 3),
        ("genten/C_sptensor.txt", (4, 3, 2), 5),
        ("../sparse/flights5.npz", (4043, 3, 104, 365, 19), 334_262),
    ]:
        assert (sample(name).shape, sample(name).nnz) == (shape, nnz)
    assert_same(sample("pyttb/sptensor_0_based.tns"), sample("pyttb/sptensor.tns"))
    for name in ("tensor", "matrix", "ktensor"):
        theirs, ours = pyttb.import_data(str(data_folder / f"formats/pyttb/{name}.tns")), sample(f"pyttb/{name}.tns")
        np.testing.assert_array_equal(
            fc.to_tensor(ours) if name == "ktensor" else ours, theirs if name == "matrix" else theirs.double()
        )
    np.testing.assert_array_equal(sample("genten/A_tensor.txt"), np.arange(1, 25).reshape(4, 3, 2, order="F"))
    assert sample("genten/B_matrix.txt").tolist() == [[0.1, 0.4], [0.2, 0.5], [0.3, 0.6]]
    assert sample("genten/E_ktensor.txt").factors[1].tolist() == [[1, 2], [3, 4], [5, 6]]
    np.testing.assert_allclose(sample("genten/aminoacid_data_dense.txt"), sample("../dense/amino.npy"), atol=1e-12)
