"""Variants of one table in delimiter, number format, encoding and layout give the same rows."""

import bz2
import gzip
import io
import lzma
import sys
import unicodedata

import pytest

import meanwise as mw
from meanwise._errors import FileError, Option
from meanwise._io.storage import FIRST_CHUNK_BYTES

EXPECTED = {
    "revenue": [1234.5, 20.25, -3.75, 45000.1],
    "orders": [12.0, 1300.0, 7.0, 0.0],
    "region": ["North", "Süd", "East, far", "Café €"],
}
CLEAN = """\
region,revenue,orders
North,1234.5,12
Süd,20.25,1300
"East, far",-3.75,7
Café €,45000.1,0
"""
GERMAN = (
    "region;revenue;orders\nNorth;1234,5;12\nSüd;20,25;1300\nEast, far;-3,75;7\nCafé €;45000,1;0\n"
)


def replace_numbers(text, *numbers):
    for old, new in zip(["1234", "45000", "1300"], numbers, strict=True):
        text = text.replace(old, new)
    return text


VARIANTS = {
    "clean": CLEAN,
    "semicolons": GERMAN.replace(",5", ".5")
    .replace(",2", ".2")
    .replace(",7", ".7")
    .replace(",1", ".1"),
    "decimal commas": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "pipes": GERMAN.replace(";", "|"),
    "thousands points": replace_numbers(GERMAN, "1.234", "45.000", "1.300"),
    "thousands spaces": replace_numbers(GERMAN, "1\u202f234", "45\u00a0000", "1 300"),
    "thousands apostrophes": replace_numbers(CLEAN, "1'234", "45'000", "1'300"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1300", '"1,300"'),
    "accounting": CLEAN.replace("1234.5", '" $1,234.50 "').replace("-3.75", "($3.75)"),
    "minus sign": CLEAN.replace("-3", "\u22123"),
    "trailing minus": CLEAN.replace("-3.75", "3.75-"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": GERMAN.replace(";", "\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": GERMAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("12\n", "12\n\n  \n,,\n") + ",,\n\n",
    "title": "Sales, by region\n\n" + CLEAN,
    "title with no blank row": "Sales 2024\n" + CLEAN,
    "padded title": "Umsatz, 2024;;\n;;\n" + GERMAN,
    "export details": "Exported:,2024-05-01\nRows:,4\nBy,me\n\n" + CLEAN,
    "padded export details": "Exported;Jan 5, 2024, 10:00;\nRows;4;\n;;\n" + GERMAN,
    "group names": ",Sales,\n" + CLEAN,
    "comments": "# a, b, c, d, e\n# made by hand\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "code fence": "```csv\n" + CLEAN + "```\n",
    "footnote": GERMAN + "\nQuelle: Amt, 2024\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "starts in column B": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", ", ").replace(",  far", ", far").replace('\n"', '\n "'),
    "psql": GERMAN.replace(";", " | ").replace("s\n", "s\n---+---+---\n") + "(4 rows)\n",
    "markdown": GERMAN.replace(";", "|").replace("s\n", "s\n:---|---:|---:\n"),
    "sqlcmd": CLEAN.replace("s\n", "s\n---,---,---\n") + "\n(4 rows affected)\n",
    "details below": CLEAN + ",,\nExported:,2024-05-01,\nRows:,4,\n",
    "note with a comma": CLEAN + "\nProvisional, without VAT\n",
    "note with no blank row": CLEAN + "Figures are provisional\n",
    "no empty last cells": CLEAN.replace("s\n", "s,remark\n").replace("12\n", "12,late\n"),
    "R's write.table": '"region" "revenue" "orders"\n"1" "North" 1234.5 12\n"2" "Süd" 20.25 1300\n'
    '"3" "East, far" -3.75 7\n"4" "Café €" 45000.1 0\n',
    "gzip": gzip.compress(GERMAN.encode("cp1252")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_same_table(read_columns, variant):
    assert read_columns(VARIANTS[variant], ["region"]) == EXPECTED


@pytest.mark.parametrize("name", ["d[1].csv", "it's *.CSV", "données 堕", "-x?.txt"])
def test_file_name_is_not_a_glob_pattern(write_file, name):
    write_file("x\n9\n", "d1.csv")
    assert mw.scan(write_file(CLEAN, name)).to_arrow(text=["region"]).to_pydict() == EXPECTED


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(GERMAN.encode("utf-16"))))
    table = mw.scan("-")
    assert [table.to_arrow(text=["region"]).to_pydict() for _ in range(2)] == [EXPECTED] * 2
    (copy_path,) = table.paths
    del table
    assert not copy_path.exists()


@pytest.mark.parametrize(
    "label", ["Müller", "São", "€", "naïve \u2013 x", "µm ℃ №", "堕咕", "👩‍🔧", "É"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_scan_decodes_short_labels(read_columns, label, encoding):
    label = label.encode(encoding, "replace").decode(encoding)
    for end in ("\n", "\n\n"):
        assert read_columns(f"a,x\n{label},1{end}".encode(encoding), ["a"])["a"] == [label]


def test_yes_no_columns_are_numeric_only_if_selected(read_columns):
    content = "bought,paid,x\nYes,f,1\nNO,t,2\n,t,7\n"
    assert list(read_columns(content)) == ["x"]
    assert read_columns(content, columns=["bought", "paid"]) == {
        "bought": [1, 0, None],
        "paid": [0, 1, 1],
    }


def test_identifiers_are_excluded_unless_selected(read_columns):
    content = "Order ID,userId,Zip,Phone,paid,mobile\n7,31,02139,+442071234567,5,20\n"
    assert read_columns(content) == {"paid": [5], "mobile": [20]}
    assert read_columns(content, columns="zip") == {"Zip": [2139]}
    assert read_columns("Count of ID,x\n2,1\n") == {"Count of ID": [2], "x": [1]}
    assert read_columns("ID,x\n2.5,1\n") == {"ID": [2.5], "x": [1]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,--", "3,50", "-4,-"], [12, 3.5, -4]),
        (["1 234,50 kr", "-2 kr"], [1234.5, -2]),
        (["kr. 1.234,50", "kr. -2"], [1234.5, -2]),
        (["12,5 zł", "(3,5) zł"], [12.5, -3.5]),
        (["AUD 1,234.5", "AUD 2"], [1234.5, 2]),
        (["+ $12.50", "- $3.00"], [12.5, -3]),
        ([" $12.50 ", " $-   ", " $(3.00)"], [12.5, 0, -3]),
        ([" 12,50 € ", " -   € "], [12.5, 0]),
        ([" 12.50 ", " -   ", " (3.00)"], [12.5, 0, -3]),
        (["12.5 ", "-    ", "3    "], [12.5, None, 3]),
        (["WAHR", "FALSCH"], [1, 0]),
    ],
)
def test_scan_parses_currency_and_accounting_formats(read_columns, cells, expected):
    assert read_columns("a;x\n" + "".join(f"b;{cell}\n" for cell in cells)) == {"x": expected}


def test_encoding_option_overrides_detection(read_columns):
    assert read_columns("a,x\nЩи,1\n".encode("cp1251"), ["a"], encoding="cp1251")["a"] == ["Щи"]


@pytest.mark.parametrize(
    "missing", ["", "NA", "n/a", "#N/A", "NaN", "null", "None", " - ", "?", "\\N"]
)
def test_missing_values_are_null(read_columns, missing):
    assert read_columns(f"x,y\n{missing},1\n2.5,2\n") == {"x": [None, 2.5], "y": [1, 2]}


def test_labels_are_not_parsed(read_columns):
    table = read_columns("arm,x\n1,1\n007,2\n1.0,3\nNA,4\n None ,5\n,6\n", ["arm"], columns="x")
    assert table["arm"] == ["1", "007", "1.0", "NA", "None", None]


def test_booleans_and_percentages_are_numeric(read_columns):
    assert read_columns("ok,rate\nTRUE,12.5%\nfalse,50 %\n") == {"ok": [1, 0], "rate": [0.125, 0.5]}


def test_column_names_match_ignoring_case_and_whitespace(write_file):
    table = mw.scan(write_file(" Net  Revenue ,x,X\n1,2,3\n"), columns=["net revenue  ", "X"])
    assert table.numeric == ["Net Revenue", "X"]
    with pytest.raises(FileError, match="could be 'x' or 'X'"):
        table.resolve_column("x ")
    with pytest.raises(FileError, match="Did you mean 'Net Revenue'"):
        table.resolve_column("Net Revenu")


def test_repeated_and_empty_names_keep_their_columns(read_columns):
    assert list(read_columns("x,x,,x (2)\n1,2,3,4\n")) == ["x", "x (3)", "column 3", "x (2)"]


def test_notes_and_objections_describe_exclusions(write_file):
    table = mw.scan(write_file("Title\n,x,note,empty\n0,1.5,5 kg,\n1,2.5,6 kg,\n\nSource: us\n"))
    assert table.to_arrow().to_pydict() == {"x": [1.5, 2.5]}
    reasons = [table.objection(name) for name in table.names]
    assert reasons == ["row numbers", None, "text such as '5 kg'", "empty"]
    assert table.notes() == [
        "Left out 1 row above the table: 'Title'.",
        "Left out the note 'Source: us'.",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2.5\n3,4.5\n", {"column 1": [1, 3], "column 2": [2.5, 4.5]}),
        ("1,5;2,5\n3,5;4,5\n", {"column 1": [1.5, 3.5], "column 2": [2.5, 4.5]}),
        ("a,1\nb,2\na,4\n", {"column 2": [1, 2, 4]}),
        ("0,1,2\n1.5,2.5,3.5\n", {"0": [1.5], "1": [2.5], "2": [3.5]}),
        ("GDP\nland,2019,2020\nA,5,6\nB,7,9\n", {"2019": [5, 7], "2020": [6, 9]}),
        ("claim\n995,2\n1128,12\n1204\n", {"claim": [995.2, 1128.12, 1204]}),
        ("claim\n1.995,25\n3,5\n", {"claim": [1995.25, 3.5]}),
        ("Claims of 2024\n\nclaim\n1.5\n\n2\n", {"claim": [1.5, 2]}),
        ("x,y\n1.340,2.125\n", {"x": [1.34], "y": [2.125]}),
        ("x;y\n1.340;0.5\n", {"x": [1.34], "y": [0.5]}),
        ("x;y\n1.340;0,5\n", {"x": [1340], "y": [0.5]}),
        ("a,x\nb,NA\nc,2\n", {"x": [None, 2]}),
        ("tags,x\na|b|c,1\nd|e|f,2\ng|h|i,4\n", {"x": [1, 2, 4]}),
        ('size,x\n5" pipe,1\n6" pipe,2\n"a\nb",4\n', {"x": [1, 2, 4]}),
        ("tags,x,y\na;b,1.5,2\nc;d,2.5,3\n", {"x": [1.5, 2.5], "y": [2, 3]}),
        ("Sales, by region\nx,y\n1,2\n4,3\n", {"x": [1, 4], "y": [2, 3]}),
        ("Claims of 2024\nclaim\n1.5\n2\n", {"claim": [1.5, 2]}),
        ("Order date,x\n45301,1\n45302.5,2\n", {"x": [1, 2]}),
        ("startDate,paid_to_date\n20240103,45301\n", {"paid_to_date": [45301]}),
        ("Exported:,today\nRows,2\n\nshop,x\na,1\nb,5\n", {"x": [1, 5]}),
        ("Cost, net\n1,5\n20\n", {"Cost, net": [1.5, 20]}),
        ("name,x\nAda,1\nMax,5\n", {"x": [1, 5]}),
        ("1.5 2e3\n2.5  3e3\n", {"column 1": [1.5, 2.5], "column 2": [2000, 3000]}),
        (",0\n0,1.5\n1,7\n", {"0": [1.5, 7]}),
        ("01/05/2024,-3.5,Shop\n01/06/2024,8,Bar\n", {"column 2": [-3.5, 8]}),
        ("shop,x\na:,1\n\nb:,5\n\nc:,3\n", {"x": [1, 5, 3]}),
        ("course,x\nCAD101,1\nCAD102,5\n", {"x": [1, 5]}),
        ("x\n1\n2\n3\n6\n", {"x": [1, 2, 3, 6]}),
        ("grade,x\naverage,1\ngood,2\naverage,7\n", {"x": [1, 2, 7]}),
    ],
)
def test_scan_infers_unambiguous_layouts(read_columns, content, expected):
    assert read_columns(content) == expected


@pytest.mark.parametrize(("encoding", "label"), [("cp1250", "Łódź"), ("cp1251", "Москва")])
def test_legacy_code_page_note_names_encoding_option(write_file, encoding, label):
    path = write_file(f"city,x\n{label},1\n".encode(encoding))

    (note,) = mw.scan(path).notes()

    assert note.code == "encoding_assumed"
    assert "Windows-1252" in note
    assert Option("encoding") in note.parts
    assert mw.scan(path, encoding=encoding).to_arrow([], ["city"])[0].to_pylist() == [label]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [FIRST_CHUNK_BYTES - 1, 500_500])
def test_first_accent_is_decoded_at_any_offset(read_columns, encoding, offset):
    content = "a,x\n" + ("b" * 997 + ",1\n") * (offset // 1000)
    content += "c" * (offset - len(content)) + "é,2\n"

    assert read_columns(content.encode(encoding), ["a"])["a"][-1].endswith("cé")


@pytest.mark.parametrize(
    "name", ["Unnamed: 0", "Unnamed: 0.1", "Unnamed: 0_y", "__index_level_0__"]
)
def test_row_index_is_excluded_in_any_column(read_columns, name):
    assert read_columns(f"x,{name}\n1.5,0\n4,0\n9,1\n") == {"x": [1.5, 4, 9]}


@pytest.mark.parametrize("terminator", ["", "\n"])
def test_short_last_row_is_accepted_after_other_short_rows(read_columns, terminator):
    assert read_columns("x,note\n1,late\n2\n4,lost\n9" + terminator) == {"x": [1, 2, 4, 9]}


@pytest.mark.parametrize("options", [{}, {"header": True}])
def test_qualtrics_header_rows_are_skipped(write_file, options):
    content = 'Who,Q1\nName,"Your age, in years"\n"{""ImportId"":""a""}","{""ImportId"":""b""}"\n'
    table = mw.scan(write_file(content + "R_1,20\nR_2,35\n"), **options)

    assert table.to_arrow().to_pydict() == {"Q1": [20, 35]}
    assert table.place(0).startswith("row 4 ")
    assert [note.code for note in table.notes()] == ["header_rows_skipped"]


@pytest.mark.parametrize(
    "header", ["site,2024,2025", "site,x,y", "\ufeffsite,2024,2025", '\ufeff"site","x","y"', ",0,1"]
)
def test_repeated_header_is_excluded(write_file, header):
    table = mw.scan(write_file(f"{header}\na,1.5,2\nb,2.5,9\n{header}\nc,7.5,3\n"))

    assert table.to_arrow()[0].to_pylist() == [1.5, 2.5, 7.5]
    assert table.notes() == ["Left out repetitions of the header."]


def test_data_row_that_equals_an_integer_header_is_retained(read_columns):
    assert read_columns("0,1\n3,4\n0,1\n7,2\n", header=True) == {"0": [3, 0, 7], "1": [4, 1, 2]}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("# x y\n1.5 2\n7 9\n", {}),
        ("# Readings, by hour\n#\n#x  y\n1.5  2\n7  9\n", {}),
        ("# two words\nx y\n1.5 2\n7 9\n", {}),
        ("x,y\n# first\n1.5,2\n# second\n#\n7,9\n# end\n", {}),
        ("Title\n# comment\nx,y\n1.5,2\n7,9\n", {"skip_rows": 1}),
    ],
)
def test_comment_lines_are_not_data(read_columns, content, options):
    assert read_columns(content, **options) == {"x": [1.5, 7], "y": [2, 9]}


def test_label_may_start_with_a_hash(read_columns):
    assert read_columns("k,x\n#a,1\n# b,5\n", ["k"]) == {"x": [1, 5], "k": ["#a", "# b"]}


@pytest.mark.parametrize(
    "content",
    [",x\n0,1.5\n0,7\n0,2\n", ",,x\n0,5,1.5\n0,6,7\n1,5,2\n", ",,x\na,0,1.5\na,1,7\nb,0,2\n"],
)
def test_repeated_or_nested_pandas_index_is_excluded(read_columns, content):
    assert read_columns(content) == {"x": [1.5, 7, 2]}


def test_nul_padding_is_not_part_of_a_label(read_columns):
    content = "k,x\n" + "North,1\n" * 300 + "North\0\0,2\n"
    assert set(read_columns(content, ["k"])["k"]) == {"North"}
