"""Parquet and .npy files, compression and archives."""

import datetime
import gzip
import io
import sys
import tarfile
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import meanwise as mw
from meanwise._errors import FileError

CSV = b"x\n1\n2\n6\n"


def test_parquet_types_convert_to_floats_and_labels(tmp_path):
    columns = {
        "count": pa.array([2**62, None], pa.int64()),
        "price": [Decimal("1.10"), Decimal("2.25")],
        "ok": [True, False],
        "half": pa.array(np.array([0.5, 2], np.float16)),
        "arm": pa.array(["a ", "b"]).dictionary_encode(),
        "typed": ["1,5", "x"],
        "day": [datetime.date(2024, 1, 2)] * 2,
        "list": [[1], [2]],
        "__index_level_0__": [5, 6],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = mw.scan(tmp_path / "t.parquet")

    assert table.to_arrow(text=["arm", "day"]).to_pydict() == {
        "count": [2.0**62, None],
        "price": [1.1, 2.25],
        "ok": [1, 0],
        "half": [0.5, 2],
        "arm": ["a", "b"],
        "day": ["2024-01-02"] * 2,
    }
    with pytest.raises(FileError, match=r"Row 2 .*'x' in column 'typed'"):
        table.to_arrow(["typed"])
    with pytest.raises(FileError, match="not numbers"):
        table.to_arrow(["day"])
    with pytest.raises(FileError, match="cannot be used as labels"):
        table.to_arrow(text=["list"])


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "f2", "i1"])
@pytest.mark.parametrize("order", "CF")
def test_npy_is_mapped_read_only(tmp_path, dtype, order):
    np.save(tmp_path / "x.npy", np.array([[1, 2], [3, 4], [5, 6]], dtype, order=order))
    table = mw.scan(tmp_path / "x.npy")

    assert isinstance(table.array, np.memmap)
    assert not table.array.flags.writeable
    assert table.to_arrow().to_pydict() == {"column 1": [1, 3, 5], "column 2": [2, 4, 6]}
    assert table.to_arrow(["column 2"], ["column 1"]).to_pylist()[1] == {
        "column 2": 4,
        "column 1": "3",
    }


def test_scan_reads_npy_vectors_and_records(tmp_path, write_file):
    np.save(tmp_path / "v.npy", [1.0, 2.0])
    compressed = write_file(gzip.compress((tmp_path / "v.npy").read_bytes()), "v.npy.gz")
    assert mw.scan(compressed).array.tolist() == [[1], [2]]
    np.save(tmp_path / "r.npy", np.array([("a", 1.5)], [("arm", "U1"), ("x", "f8")]))
    assert mw.scan(tmp_path / "r.npy").to_arrow(text=["arm"]).to_pylist() == [
        {"x": 1.5, "arm": "a"}
    ]


@pytest.mark.parametrize(
    "values", [np.ones((2, 2, 2)), np.ones(2, complex), np.array([{}]), np.float64(1)]
)
def test_scan_rejects_unsupported_npy_arrays(tmp_path, values):
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(FileError, match=r"x\.npy"):
        mw.scan(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["x.npy", "x.parquet"])
def test_truncated_file_error_names_path(tmp_path, name):
    np.save(tmp_path / "x.npy", np.ones((100, 2)))
    pq.write_table(pa.table({"x": range(100)}), tmp_path / "x.parquet")
    path = tmp_path / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FileError, match=f"{name}, which may be damaged or truncated"):
        mw.scan(path)


def test_scan_reads_zip_with_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "sales.zip", "w") as archive:
        archive.writestr("sales.csv", CSV)
        archive.writestr("__MACOSX/._sales.csv", "")
    assert mw.scan(path).to_arrow().to_pydict() == {"x": [1, 2, 6]}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.csv", CSV)
    with pytest.raises(FileError, match="Unpack it"):
        mw.scan(path)


def write_parquet(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def build_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("export/data.csv", content)
    return buffer.getvalue()


def build_tar(content, names=("./data.csv",)):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def compress_zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


CONTAINERS = {
    "zip": build_zip(CSV),
    "tar": build_tar(CSV),
    "tar.gz": gzip.compress(build_tar(CSV)),
    "tar.zst": compress_zstd(build_tar(CSV)),
    "zstd": compress_zstd(CSV),
    "zstd frames": compress_zstd(CSV[:4]) + compress_zstd(CSV[4:]),
    "lz4": pa.compress(CSV, "lz4", asbytes=True),
    "gzip members": gzip.compress(CSV[:4]) + gzip.compress(CSV[4:]),
    "gzip twice": gzip.compress(gzip.compress(CSV)),
    "gzip in zip": build_zip(gzip.compress(CSV)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_container_is_detected_from_content(read_columns, monkeypatch, container):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CONTAINERS[container])))

    assert mw.scan("-").to_arrow().to_pydict() == {"x": [1, 2, 6]}
    assert read_columns(CONTAINERS[container]) == {"x": [1, 2, 6]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_tar(CSV, ["a.csv", "b.csv"]), "tar archive of 2 files"),
        (build_tar(CSV * 500)[:2000], "truncated"),
        (compress_zstd(b"x\n" + b"".join(b"%d\n" % i for i in range(99999)))[:-50], "truncated"),
        (gzip.compress(build_zip(build_zip(build_zip(build_zip(CSV))))), "nested archives"),
        (b"[1,2,3]\n[4,5,6]\n", "JSON"),
        (b'{"a":1,"b":2}\n', "JSON"),
        (b"ARROW1\0\0\xff\xff", "Arrow IPC"),
    ],
    ids=range(7),
)
def test_unsupported_content_is_not_parsed_as_text(read_columns, content, message):
    with pytest.raises(FileError, match=message):
        read_columns(content)


def test_parquet_row_count_comes_from_row_groups(tmp_path, read_columns):
    path = write_parquet(tmp_path / "t.parquet", x=[1.0, 2.0, 9.0])
    # In Thrift's compact encoding: num_rows = 3, then a list of one row group.
    path.write_bytes(path.read_bytes().replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c"))

    assert pq.read_metadata(path).num_rows == 0
    assert read_columns(path) == {"x": [1, 2, 9]}


def test_typed_row_index_is_excluded(tmp_path):
    columns = {"": [0, 1], "x": [1.5, 2.5], "Unnamed: 0": [0, 1]}
    np.save(tmp_path / "r.npy", np.zeros(2, [("x", "f8"), ("Unnamed: 0", "i8")]))

    assert mw.scan(write_parquet(tmp_path / "t.parquet", **columns)).numeric == ["x"]
    assert mw.scan(tmp_path / "r.npy").numeric == ["x"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (pa.array([0.0, -0.0, np.nan, None]), ["0", "0", None, None]),
        (pa.array([0.0, -0.0, 0.1], pa.float32()), ["0", "0", "0.1"]),
        (pa.array(np.array([-0.0, 0.5], np.float16)), ["0", "0.5"]),
        (pa.array([-0.0, 0.0]).dictionary_encode(), ["0", "0"]),
        (pa.array([0.3, 0.1 + 0.2, np.inf]), ["0.3", "0.30000000000000004", "inf"]),
        (pa.array([12345678901.0, 1e300]), ["12345678901", "1e+300"]),
        (pa.array([2**53, 2**53 + 1]), ["9007199254740992", "9007199254740993"]),
        (pa.array([0, 500], pa.timestamp("ms")), ["1970-01-01 00:00:00", "1970-01-01 00:00:00.5"]),
        (pa.array([10**10], pa.timestamp("ns", "UTC")), ["1970-01-01 00:00:10Z"]),
    ],
)
def test_typed_keys_have_equal_labels_only_if_equal(tmp_path, keys, expected):
    table = mw.scan(write_parquet(tmp_path / "t.parquet", key=keys))
    assert table.to_arrow([], ["key"])[0].to_pylist() == expected


def test_parquet_strings_have_one_currency_across_batches(tmp_path, monkeypatch, read_columns):
    monkeypatch.setattr("meanwise._io.parquet.BATCH_VALUES", 1)
    path = write_parquet(tmp_path / "t.parquet", price=["$1"] * 1024 + ["¥150"] * 1024)

    with pytest.raises(FileError, match=r"Row 1025 .*other numbers are in \$"):
        read_columns(path, columns="price")
