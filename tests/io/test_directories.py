"""Directories of files, read as one table."""

import gzip
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import meanwise as mw
from meanwise._errors import FileError, InputWarning
from meanwise._io import parts


def test_directory_is_one_table_in_natural_order(write_file, tmp_path):
    write_file("x,y\n1,2\n", "part-1.csv")
    write_file("x,y\n", "part-2.csv")
    write_file("y;x\n4,5;3\n", "part-9.csv")
    pq.write_table(pa.table({"x": [5], "y": [6]}), tmp_path / "part-10.parquet")
    for other in ("_SUCCESS", ".part-1.csv.crc", "README.md"):
        write_file("hello", other)
    with pytest.warns(InputWarning, match="README"):
        table = mw.scan(tmp_path)

    assert table.place(1) == f"row 2 of {tmp_path / 'part-9.csv'}"
    assert table.place(2) == f"row 1 of {tmp_path / 'part-10.parquet'}"
    assert table.to_arrow().to_pydict() == {"x": [1, 3, 5], "y": [2, 4.5, 6]}
    assert (
        table.notes()[-1]
        == f"Left out of the directory: {tmp_path / 'README.md'} (not a data file name)."
    )


def test_directory_of_matrices_is_read_without_copies(tmp_path):
    np.save(tmp_path / "1.npy", np.array([[1, 10], [2, 20]], ">f4"))
    np.save(tmp_path / "2.npy", np.array([[3, 30]], "i1"))
    table = mw.scan(tmp_path)

    chunks = list(table.iter_array_chunks(1000))

    assert [chunk.tolist() for chunk in chunks] == [[[1, 10], [2, 20]], [[3, 30]]]
    assert not any(chunk.flags.owndata for chunk in chunks)
    assert table.select("column 2").iter_array_chunks(1000) is None
    assert mw.mean(table).estimate == pytest.approx([2, 20])


def test_partition_directories_give_labels(write_file, tmp_path):
    write_file("x\n1\n2\n", "arm=a/part.csv")
    write_file("x\n4\n", "arm=b%20c/part.csv")
    table = mw.scan(tmp_path).to_arrow(text=["ARM"])
    assert table.to_pydict() == {"x": [1, 2, 4], "arm": ["a", "a", "b c"]}


def test_files_with_the_same_header_may_differ_in_decimal_separator(write_file, tmp_path):
    write_file("a;x\nb;1.5\n", "1.csv")
    write_file("a;x\nb;1.250\nb;2,5\n", "2.csv")
    assert mw.scan(tmp_path).to_arrow().to_pydict() == {"x": [1.5, 1250, 2.5]}


def test_column_empty_in_first_file_is_numeric(write_file, tmp_path):
    write_file("x,y\n1,\n", "1.csv")
    write_file("x,y\n2,3\n", "2.csv")
    assert mw.scan(tmp_path).to_arrow().to_pydict() == {"x": [1, 2], "y": [None, 3]}


def test_column_mismatch_error_names_both_files(write_file, tmp_path):
    write_file("x,y\n1,2\n", "a.csv")
    write_file("x,z\n1,2\n", "b.csv")
    with pytest.raises(FileError, match=r"b\.csv does not .*a\.csv: it lacks 'y' and adds 'z'"):
        mw.scan(tmp_path)


def test_scan_rejects_empty_directory(tmp_path):
    with pytest.raises(FileError, match="holds no CSV"):
        mw.scan(tmp_path)


@pytest.mark.parametrize(
    ("log_file", "format_name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("schema/schema-0", "Paimon"),
        ("_spark_metadata/0", "Spark"),
    ],
)
@pytest.mark.parametrize("directory", [".", "sales", "sales/data/year=2026"])
def test_transactional_table_is_rejected(write_file, tmp_path, log_file, format_name, directory):
    write_file("{}", f"sales/{log_file}")
    write_file("x\n1\n", "sales/data/year=2026/part-0.csv")
    with pytest.raises(FileError, match=f"{format_name}.*Load it with"):
        mw.scan(tmp_path / directory)


def test_compressed_linked_and_underscore_partitions_are_read(write_file, tmp_path, read_columns):
    write_file("x\n1\n", "sales/__DEFAULT_PARTITION__/a.csv")
    write_file(pa.compress(b"x\n2\n", "zstd", asbytes=True), "sales/b.csv.zst")
    (tmp_path / "sales/c").symlink_to(write_file("x\n7\n", "archive/000000_0").parent)
    for marker in ("_SUCCESS", ".b.csv.zst.crc", "~$a.xlsx", "._b.csv"):
        write_file("", f"sales/{marker}")

    with warnings.catch_warnings(action="error"):
        assert read_columns(tmp_path / "sales") == {"x": [1, 2, 7]}


@pytest.mark.parametrize("name", ["b.txt", "b.orc", "_b.csv", "_temporary/b.csv", ".old/b.csv"])
def test_skipped_entry_gives_a_warning_and_a_note(write_file, tmp_path, name):
    write_file("x\n1\n", "a.csv")
    write_file("x\n9\n", name)

    with pytest.warns(InputWarning, match=name.partition("/")[0]) as caught:
        table = mw.scan(tmp_path)

    assert table.n_rows == 1
    assert table.notes() == [str(caught[0].message)]
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("target", "reason"),
    [("year=2026", "same file"), (".", "parent"), ("..", "parent"), ("absent", "broken link")],
)
def test_link_does_not_duplicate_rows(write_file, tmp_path, read_columns, target, reason):
    write_file("x\n1\n5\n", "year=2026/a.csv")
    (tmp_path / "latest").symlink_to(target)

    with pytest.warns(InputWarning, match=f"latest.*{reason}"):
        assert read_columns(tmp_path, ["year"]) == {"x": [1, 5], "year": ["2026"] * 2}


def test_empty_file_is_skipped_with_a_warning(write_file, tmp_path, read_columns):
    write_file("", "part-0.csv")
    write_file("x\n1\n", "part-1.csv")
    with pytest.warns(InputWarning, match=r"part-0\.csv \(empty"):
        assert read_columns(tmp_path) == {"x": [1]}


@pytest.mark.parametrize(
    "cells", [["$1", "¥150"], ["1", "$2", "3", "€4"], ["5%", "5"], ["5", "5%"]]
)
def test_files_with_different_units_are_rejected(write_file, tmp_path, read_columns, cells):
    for index, cell in enumerate(cells):
        write_file(f"price\n{cell}\n", f"{index}.csv")
    with pytest.raises(FileError, match="one currency or unit"):
        read_columns(tmp_path)


def test_currency_may_be_absent_from_some_files(write_file, tmp_path, read_columns):
    for index, cell in enumerate(["1", "$2", "7"]):
        write_file(f"price\n{cell}\n", f"{index}.csv")
    assert read_columns(tmp_path) == {"price": [1, 2, 7]}


@pytest.mark.parametrize("index", [[5], ["a"]])
def test_row_index_may_be_absent_from_some_files(write_file, tmp_path, read_columns, index):
    pq.write_table(pa.table({"x": [1], "__index_level_0__": index}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"x": [2]}), tmp_path / "2.parquet")
    write_file(",x\n0,7\n", "3.csv")

    assert mw.scan(tmp_path).names == ["x"]
    assert read_columns(tmp_path) == {"x": [1, 2, 7]}


def test_small_files_share_a_batch(write_file, tmp_path):
    for i in range(9):
        content = f"shop,x\na,{i}.5\nb,{i}".encode()
        write_file(gzip.compress(content) if i == 4 else content, f"day={i}/a.csv")
    table = mw.scan(tmp_path)

    _, batch = table.batches(["x"], ["day", "shop"])

    assert batch.to_pylist()[-3] == {"x": 7, "day": "7", "shop": "b"}
    assert table.place(15) == f"row 3 of {tmp_path / 'day=7/a.csv'}"


IRREGULAR_LINES = [
    *("", ";;", "Total;1;2", "Sum;1;2", "all;8;9.5", "---;---;---", "Source: us;;", "Rows:;1;2"),
    *("a;2,5;1.250", "a;1.250;2,5", "a;$1;2", "a;5%;2", "a;;", "a;1", '"a\nb";1;2', '"a;1;2'),
    *("shop;x;y", "a;oops;2", "a;1;2\ra;3;4"),
]


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.integers(1, 2), st.integers(0, 3), st.sampled_from(IRREGULAR_LINES)),
        max_size=2,
    ),
    st.sampled_from([None, "drop", "keep"]),
    st.sampled_from([["x"], ["x", "y"]]),
)
def test_concatenation_matches_reading_each_file(tmp_path_factory, insertions, totals, numeric):
    directory = tmp_path_factory.mktemp("parts")
    files = [["a;1;2.5", "b;2;3", "c;5;4"] for _ in range(3)]
    for file_index, line_index, line in insertions:
        files[file_index].insert(line_index, line)
    for index, lines in enumerate(files):
        (directory / f"{index}.csv").write_text("\n".join(["shop;x;y", *lines, ""]))

    def read_directory():
        table = mw.scan(directory, totals=totals)
        try:
            rows = table.to_arrow(numeric, ["shop"]).to_pylist()
        except FileError as error:
            return str(error)
        return rows, table.format_row_locations(range(len(rows)))

    actual = read_directory()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "MAX_FILE_BYTES", 0)
        assert actual == read_directory()
