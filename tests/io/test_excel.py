"""Excel and OpenDocument workbooks."""

import datetime
import re
import struct
import zipfile

import openpyxl
import pytest

import meanwise as mw
from meanwise._errors import FileError


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_follows_text_layout_rules(tmp_path):
    day = datetime.date(2024, 1, 2)
    rows = [
        [],
        [None, "Sales"],
        [],
        [None, "arm", "day", "net\nx"],
        [None, 1, day, 1.234],
        [None, 2, day, "2.5"],
    ]
    path = write_workbook(tmp_path / "book.xlsx", Sales=rows, Other=[["z"], [1.125]])

    table = mw.scan(path, columns="net x")

    assert table.to_arrow(text=["arm"]).to_pydict() == {"net x": [1.234, 2.5], "arm": ["1", "2"]}
    assert table.place(1) == f"row 6 of {path}"
    assert "Read the sheet 'Sales', and not Sheet, Other." in table.notes()
    assert mw.scan(path, sheet="other").to_arrow().to_pydict() == {"z": [1.125]}
    with pytest.raises(FileError, match="no sheet 'x'"):
        mw.scan(path, sheet="x")


def test_cover_sheet_is_skipped(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", About=[["Rows", 2]], Data=[["x"], [1], [5]])
    assert mw.scan(path).to_arrow().to_pydict() == {"x": [1, 5]}


def test_merged_label_applies_to_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], ["shop", "x", "fee"], ["a", 1, 9], [None, 2], ["b", 5, 4]]:
        book.active.append([None, *row])
    book.active.merge_cells("B3:B4")
    book.active.merge_cells("D3:D4")
    book.save(path := tmp_path / "merged.xlsx")
    table = mw.scan(path).to_arrow(text=["shop"]).to_pydict()
    assert table == {"x": [1, 2, 5], "fee": [9, None, 4], "shop": ["a", "a", "b"]}


def test_scan_reads_ods(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = "".join(f"<table:table-row>{cell.format(x)}</table:table-row>" for x in (1.5, 4))
    with zipfile.ZipFile(path := tmp_path / "sales.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
    assert mw.scan(path).to_arrow().to_pydict() == {"column 1": [1.5, 4]}


def rewrite_members(path, transform=bytes, extra=b""):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)
            entry.extra = extra
            archive.writestr(entry, transform(content))


def set_formula_results(path, results):
    values = iter(results)
    empty_value = re.compile(rb"</f><v ?(/|></v)>")
    rewrite_members(
        path, lambda xml: empty_value.sub(lambda _: b"</f><v>%d</v>" % next(values), xml)
    )


def write_ods(path, rows):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([2.125, "3,5", 1.375], {"decimal": ","}, [2.125, 3.5, 1.375]),
        (["1,5", 2.125, "1.250,5"], {}, [1.5, 2.125, 1250.5]),
        ([1.125, 297, 3.625], {}, [1.125, 297, 3.625]),
        (["12%", 0.25, "50%"], {}, [0.12, 0.25, 0.5]),
        ([1e-200, "n/a", -1e200, True], {}, [1e-200, None, -1e200, 1]),
    ],
)
def test_numeric_cells_keep_their_stored_values(path, read_columns, cells, options, expected):
    write_workbook(path, Data=[["x"], *([cell] for cell in cells)])
    assert read_columns(path, **options) == {"x": expected}


def test_numeric_cells_do_not_determine_the_format_of_text_cells(path, read_columns):
    write_workbook(path, Data=[["x"], [2.5], ["1.250"], [7.75]])
    with pytest.raises(FileError, match=r"Row 3 .*decimals or thousands"):
        read_columns(path)


def test_numeric_labels_match_by_value(path, read_columns):
    write_workbook(path, Data=[["key", "x"], [-0.0, 1], [0, 5], [1e16, 2], ["a", 9]])
    assert read_columns(path, ["key"], columns="x")["key"] == ["0", "0", "10000000000000000", "a"]


@pytest.mark.parametrize("results", [None, [0, 0]])
def test_uncomputed_formula_is_an_error_only_in_a_used_column(path, read_columns, results):
    write_workbook(path, Data=[["net", "gross"], [1, "=A2*2"], [5, "=A3*2"]])
    if results:
        set_formula_results(path, results)

    with pytest.raises(FileError, match=r"Cell B2 .*formula"):
        read_columns(path)
    with pytest.raises(FileError, match=r"Cell B2 .*formula"):
        read_columns(path, ["gross"], columns="net")
    assert read_columns(path, columns="net") == {"net": [1, 5]}


@pytest.mark.parametrize(
    ("rows", "address"),
    [([["x"], [1], [5], ["=A3*2"]], "A4"), ([["=1+1", "y"], [1, 2], [5, 9]], "A1")],
)
def test_uncomputed_formula_outside_the_stored_values_is_an_error(
    path, read_columns, rows, address
):
    with pytest.raises(FileError, match=f"Cell {address} .*formula"):
        read_columns(write_workbook(path, Data=rows), header=True)


def test_computed_zero_beside_other_results_is_a_value(path, read_columns):
    set_formula_results(write_workbook(path, Data=[["x"], ["=1-1"], ["=3+4"]]), [0, 7])
    assert read_columns(path) == {"x": [0, 7]}


def test_uncomputed_totals_row_can_be_dropped(path, read_columns):
    write_workbook(path, Data=[["shop", "x"], ["a", 1], ["b", 5], ["Total", "=SUM(B2:B3)"]])
    assert read_columns(path, totals="drop") == {"x": [1, 5]}


def test_invalid_zip_timestamp_field_is_ignored(path, read_columns):
    write_workbook(path, Data=[["x"], [1], [5]])
    rewrite_members(path, extra=struct.pack("<HHBI", 0x5455, 5, 0b011, 10**9))
    assert read_columns(path) == {"x": [1, 5]}


def test_distant_cell_is_rejected_before_the_sheet_is_loaded(path):
    write_workbook(path, Data=[["x"], [1], [5], ["end"]])
    rewrite_members(path, lambda xml: xml.replace(b'r="A4"', b'r="XFD1048576"'))
    with pytest.raises(FileError, match="column XFD and row 1048576"):
        mw.scan(path)


def test_ods_is_inspected_for_formulas_and_distant_cells(tmp_path, read_columns):
    row = "<table:table-row>{}</table:table-row>".format
    value = '<table:table-cell office:value-type="float" office:value="1.5"/>'
    formula = '<table:table-cell table:formula="of:=1+1"/>'
    blank_rows = (
        '<table:table-row table:number-rows-repeated="99999"><table:table-cell/></table:table-row>'
    )
    indent = '<table:table-cell table:number-columns-repeated="999"/>'

    with pytest.raises(FileError, match=r"Cell A3 .*formula"):
        read_columns(write_ods(tmp_path / "a.ods", row(value) * 2 + row(formula)))
    with pytest.raises(FileError, match="column ALL and row 100001"):
        read_columns(write_ods(tmp_path / "b.ods", row(value) + blank_rows + row(indent + value)))


def test_long_sheet_is_read_in_blocks(path, monkeypatch):
    monkeypatch.setattr("meanwise._io.excel.BLOCK_CELLS", 1)
    rows = [[i + 0.5, None, 2 if i == 650 else None] for i in range(700)]
    write_workbook(path, Data=[["x", "late"], *rows[:300], [], *rows[300:], [], [None, "Checked"]])
    table = mw.scan(path)

    actual = table.to_arrow().to_pydict()

    assert actual == {"x": [row[0] for row in rows], "column 3": [row[2] for row in rows]}
    assert table.place(699).startswith("row 702 ")
    assert table.notes()[-1] == "Left out the note 'Checked'."


def test_uncomputed_formula_without_an_address_is_an_error(path):
    write_workbook(path, Data=[["x"], [1], ["=1+1"], [9]])
    rewrite_members(path, lambda xml: re.sub(rb' r="\w+"', b"", xml))
    with pytest.raises(FileError, match=r"Sheet 'Data' .*formula"):
        mw.scan(path)


def test_title_directly_above_a_single_column_is_excluded(path, read_columns):
    write_workbook(path, Data=[["Claims of 2024"], ["claim"], [1.5], [7]])
    assert read_columns(path) == {"claim": [1.5, 7]}


def test_repeated_header_with_numbers_is_excluded_from_a_middle_block(path, monkeypatch):
    monkeypatch.setattr("meanwise._io.excel.BLOCK_CELLS", 1)
    header, rows = ["amount", 2024], [[i + 0.5, 0.25] for i in range(700)]
    write_workbook(path, Data=[header, *rows[:350], header, *rows[350:]])

    actual = mw.scan(path, header=True).to_arrow().to_pydict()

    assert actual == {"amount": [row[0] for row in rows], "2024": [0.25] * 700}
