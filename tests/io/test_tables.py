"""A table is read as it was meant, or refused with the arguments to pass."""

import gzip

import numpy as np
import pandas as pd
import pytest

import fastcpd as fc
from fastcpd.io import delimited

NAN = np.nan
ENTRIES = [[5, 0, 0], [0, 0, 7.5]]
STATED = {"modes": ["i", "j"], "values": "value"}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK", 2)

    def read_content(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return fc.read_tensor(tmp_path / "t.csv", **options)

    return read_content


@pytest.mark.parametrize(
    "text",
    [
        "i,j,value\n1,1,5\n2,3,7.5\n",
        "i,j,value\n1,1,5 # a, b\n2,3,7.5\n",
        "i j value\n0 0 5\n1 2 7.5\n",
        "Count;row;col\r\n5;1;1\r\n7.5;2;3",
        '\ufeffSales, by day\n\n"i"\t"j"\t"x"\n# a comment\n1\t1\t5.000\n\t\t\n2.0\t3\t7.5 # another\n',
        "Sales,,,\ni, j, v,\n1, 1, 5,\n2, 3, 7.5,\n,,,\n",
        "user,item,count\n1,1,5\n2,3,3\n2,3,4.5\n",
        "1,1,5\n2,3,7.5\n",
        gzip.compress(b"i|j|value\n1|1|5\n2|3|7.5\n"),
    ],
)
def test_names_that_leave_no_doubt(read, text):
    assert read(text).to_dense().tolist() == ENTRIES


@pytest.mark.parametrize(
    "text",
    [
        '"i" "j" "value"\n"1" 1 1 5\n"2" 2 3 7.5\n',  # R's write.table
        '"i","j","value"\n"1",1,1,5\n"2",2,3,7.5\n',
        "i j value\n1 1 1 5\n2 2 3 7.5\n",
        '"","i","j","value"\n"1",1,1,5\n"2",2,3,7.5\n',  # R's write.csv
        "\ti\tj\tvalue\n0\t1\t1\t5\n1\t2\t3\t7.5\n",
        "Unnamed: 0,i,j,value\n0,1,1,5\n0,2,3,7.5\n",
        "index,i,j,value\n7,1,1,5\n3,2,3,7.5\n",
        "id,i,j,value\n1,1,1,5\n2,2,3,7.5\n",
        "record,i,j,value\n31,1,1,5\n17,2,3,7.5\n",
        "row,i,j,value\n1,1,1,5\n2,2,3,7.5\n",
        "i,j,obs,value\n1,1,1,5\n2,3,2,7.5\n",
        "i,record,j,value\n1,17,1,5\n2,31,3,7.5\n",
        "i,j,error,value\n1,1,0.1,5\n2,3,0.1,7.5\n",
        "i,j,when,value\n1,1,1700000300,5\n2,3,1700000100,7.5\n",
        "i,j,count,value\n1,1,4,5\n2,3,4,7.5\n",
        'i,j,value,note\n1,1,5,"a, b\nand c"\n2,3,7.5,#2\n',
    ],
)
def test_a_column_that_is_no_mode(read, text):
    with pytest.raises(ValueError, match="pass modes and values, such as modes="):
        read(text)
    assert read(text, **STATED).to_dense().tolist() == ENTRIES


@pytest.mark.parametrize(
    "text",
    [
        "g1,g2,g3\n4,1,5\n2,3,7\n",
        '"1" 4 1 5\n"2" 2 3 7\n',  # R's write.table, without column names
        "g1 g2 g3\n4 1 5\n2 3 7\n",
        "4,1,5\n2,3,7\n",
        "4 1 5\n2 3 7\n",  # as the file is named .csv
        "4\t1\t5\n2\t3\t7\n",
        "gene,s1,s2,s3\nA,4,1,5\nB,2,3,7\n",
        ",0,1,2\n1,4,1,5\n0,2,3,7\n",
        "country,2019,2020,2021\nA,4,1,5\nB,2,3,7\n",
        "nm;250;260;275\n300;4;1;5\n310;2;3;7\n",
        '"a" "b" "c"\n"1" 4 1 5\n"2" 2 3 7\n',
    ],
)
def test_a_matrix(read, text):
    with pytest.raises(ValueError, match="modes='matrix'"):
        read(text)
    assert read(text, modes="matrix").tolist() == [[4, 1, 5], [2, 3, 7]]


def test_the_columns_of_a_matrix(read):
    np.testing.assert_array_equal(
        read("y,a,b\n9,NA,1\n8,2,\n", modes="matrix", values=["b", "a"]), [[1, NAN], [NAN, 2]]
    )
    assert read("0,1\n1.5,2.0\n", modes="matrix").tolist() == [[1.5, 2]]  # as pandas names them
    assert read("1.5 2\n3 4\n", modes="matrix").tolist() == [[1.5, 2], [3, 4]]


def test_a_row_of_letters_names_no_values(read):
    with pytest.raises(ValueError, match="modes='matrix'"):
        read("t,u,v\n4,2,5\n4,3,7\n")


def test_a_label_in_the_last_column_keeps_its_number_sign(read):
    tensor = read("value,flat\n5,Apt # 4\n7,Apt # 5\n", modes=["flat"])
    assert tensor.labels["flat"].tolist() == ["Apt # 4", "Apt # 5"]


def test_a_log_of_events(read):
    text = "month,day,hour\n1,2,9\n3,1,17\n1,2,9\n"
    with pytest.raises(ValueError, match="To count the rows, pass only modes"):
        read(text)
    tensor = read(text, modes=["hour", "month"])
    assert (tensor.labels["hour"].tolist(), tensor.to_dense().tolist()) == ([9, 17], [[2, 0], [0, 1]])
    assert read(text, modes=["month", "day"], index_base=1).to_dense().tolist() == [[0, 2], [0, 0], [1, 0]]
    assert read("1,2,9\n3,1,17\n", modes=[0, 1], shape=(4, 2)).coords.tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize("separator", ",;\t ")
def test_a_file_gives_what_its_frame_gives(read, separator):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": rng.choice(["New York", "Köln", "#1", "Apt # 4", "Apt # 5", 'a "b", c; d', "http://e"], 40),
            "code": rng.choice(["007", "7", "10"], 40),
            "dose": rng.choice([0.5, 10, 2], 40),
            "sales": np.where(rng.random(40) < 0.4, NAN, rng.random(40)),
        }
    )
    found = read(frame.to_csv(sep=separator, na_rep="NA", index_label="n"), modes=list(frame)[:3], values="sales")
    expected = fc.COO.from_frame(frame, list(frame)[:3], "sales")
    np.testing.assert_array_equal(found.to_dense(), expected.to_dense())
    np.testing.assert_equal(found.labels, expected.labels)


def test_labels_of_text(read):
    tensor = read("who,what,count\ncaf\u00e9,b,1\ncafe\u0301,a,2\ncaf\u00e9,b,4\n")
    assert (tensor.labels["who"].tolist(), tensor.values.tolist()) == (["café"], [2, 5])


def test_a_cell_is_missing_only_if_all_its_rows_are(read):
    tensor = read("i,j,value\n1,1,5\n1,1,NA\n1,2,\n1,1,7\n2,1,#N/A\n2,1,nan\n", modes=["i", "j"])
    np.testing.assert_array_equal(tensor.to_dense(), [[12, NAN], [NAN, 0]])


@pytest.mark.parametrize("header", ["i\tvalue\n", ""])
@pytest.mark.parametrize("separator", "\t;")
def test_points_between_thousands(read, header, separator):
    def values(*cells, **options):
        text = header + "".join(f"{row}\t{cell}\n" for row, cell in enumerate(cells, 1))
        return read(text.replace("\t", separator), index_base=1, **options).values.tolist()

    with pytest.raises(ValueError, match=r"'6\.730' may mean 6730; pass decimal="):
        values("950", "6.730", "1.200")
    assert values("950", "6.730", "1.200.000,5", decimal=",") == [950, 6730, 1200000.5]
    assert values("950", "6.730", "1,200", decimal=".") == [950, 6.73, 1200]
    assert values("6.730", "0.125") == [6.73, 0.125]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("i,j,value\n1,1,5\n\n2,3\n", {}, "line 4: there are 2 cells, where 3 were expected"),
        ("i,j,value\n1,1,5\n2,3,7,1\n", {}, "line 3: there are 4 cells"),
        ("i,j,value\n1,1,5,5\n1,3,7,5\n", STATED, "line 2: there are more cells than the 3 column names"),
        ("i,j,value\n1,1,5\n2,3,1_0\n", {}, "line 3: '1_0' in column 'value' is not a number"),
        ("i,j,value\n1,1,5\ntwo,3,1\n", STATED, "line 3: 'two' in column 'i' is not a number"),
        ("i,j,value\n1,1,5\n1.5,3,1\n", STATED, "line 3: 1.5 3 is not an index"),
        ("i,j,value\n1,1,5\n#N/A,3,1\n", {}, "line 3: column 'i' is a mode, but has no label"),
        ("i,j,value\n1,1,5\ni,j,value\n", {}, "line 3: the column names are repeated"),
        ('a,b\nx,"y\nx,z\n', {"modes": ["a", "b"]}, "line 3: a quote is out of place"),
        ("i,j,value\n", {}, "line 1: there are no numbers below"),
        ("i;j;value\n1;1;1,5\n", {}, "line 2: '1,5' in column 'value' is not a number; pass decimal=','"),
        ("i;j;value\n1;1;1.5\n", {"decimal": ","}, "line 2: '1.5' is no number with decimal=','"),
        ("a,value\nMüller,1\nMöller,2\n".encode("latin-1"), {"modes": ["a"]}, "line 2: .* is not UTF-8"),
        ("0,1,1,2.5\n1,1,2,3.5\n2,2,1,4.5\n", {}, "do not show which are modes"),
        ('"1" 1 1 5\n"2" 2 3 7\n', {}, "do not show which are modes"),
        ("i,i,value\n1,1,5\n", {"modes": ["i"]}, "it has 2 columns named 'i'"),
        ("i,j,value\n1,1,5\n", {"modes": ["k"]}, r"no columns named 'k'; its columns are \['i', 'j', 'value'\]"),
        ("i,count,value\n1,1,5\n", {"modes": ["i"]}, "pass values to choose"),
        ("i,j,value\n1,1,5\n", {"modes": ["i", "j"], "values": "j"}, "other than values"),
        ("i,j,value\n1,1,5\n", {"shape": (2, 2, 2)}, "but shape is given as"),
        ("i,j,value\n1,1,5\n", {"order": "C"}, "it is a table, to which order cannot apply"),
        ("a,b\n1,2\n,\n3,4\n", {"modes": "matrix"}, "line 3: this row is empty"),
        (",27,1\n9,8,1\n4,9,2\n5,1,1\n", {"modes": "matrix"}, "line 1: this may be a row or the column names"),
        ("A,1,2\nB,3,4\n", {"modes": "matrix"}, "line 1: this may be a row or the column names"),
        ("s,a\n1,5\n2,3\n3,8\n", {"modes": "matrix"}, "column 's' may only number the rows"),
        ("a,g\n1,A\n2,B\n", {"modes": "matrix"}, "column 'g' holds no numbers; list the matrix's columns in values"),
        ("g,a\nA,1\nB,2\nTotal,3\n", {"modes": "matrix"}, "line 4: this row seems to total the others"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_faults_are_named(read, text, options, words):
    with pytest.raises(ValueError, match=words):
        read(text, **options)
