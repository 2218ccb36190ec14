import csv
import html
import io
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest

DATA = "g,x\n" + "".join(f"{'abcde'[i % 5]},{i * 7 % 11}\n" for i in range(30))
SPECIAL_LABELS = 'g,x\n=1+1,1\n@cmd,2\n-5,3\n"\x1b[31m[bold]$\\frac$",4\n堕,5\n'


def test_output_suffix_selects_format(run_command, directory):
    assert run_command("mean data.csv --by g -o out.json", DATA).stdout == ""
    run_command("mean data.csv --by g -o out.CSV")
    rows = list(csv.DictReader(io.StringIO((directory / "out.CSV").read_text())))
    estimate = json.loads((directory / "out.json").read_text())["estimate"]
    assert [float(row["estimate"]) for row in rows] == estimate
    assert len(estimate) == 5


def test_labels_are_escaped_in_csv_and_table(run_command, run_json, directory):
    run_command("mean data.csv --by g -o out.csv --plot out.png", SPECIAL_LABELS)
    rows = list(csv.reader(io.StringIO((directory / "out.csv").read_text("utf-8-sig"))))
    assert [row[0] for row in rows[1:]] == ["\\x1b[31m[bold]$\\frac$", "-5", "'=1+1", "'@cmd", "堕"]
    table = run_command("mean data.csv --by g").stdout
    assert "\x1b" not in table
    assert "[bold]" in table
    assert run_json("mean data.csv --by g")["g"][2] == "=1+1"


def test_csv_keeps_joiners_and_no_break_spaces(run_command):
    label = "a\u00a0b\u200cc"
    assert (
        f"\n{label},x,"
        in run_command("mean data.csv --by g --format csv", f"g,x\n{label},1\n").stdout
    )


def test_plot_does_not_parse_labels_as_math(run_command, directory):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run_command("mean data.csv --by g --plot out.svg", "g,x\n$5 to $9,1\n<b>&,2\n")
    texts = ElementTree.parse(directory / "out.svg").iterfind(".//{*}text")
    assert {"$5 to $9", "<b>&"} <= {text.text for text in texts}


def test_invalid_file_in_directory_leaves_no_output(run_failing, directory):
    (directory / "parts").mkdir()
    (directory / "parts/1.csv").write_text(DATA)
    (directory / "parts/2.csv").write_text(DATA + "a")
    assert "Row 32 of parts/2.csv" in run_failing("mean parts -o out.csv --plot out.png")
    assert [path.name for path in directory.iterdir()] == ["parts"]


def test_many_column_sets_share_one_plot(run_command, directory):
    rows = [",".join("" if i == j else str(i * j % 7) for j in range(14)) for i in range(20)]
    header = ",".join(f"metric{j}" for j in range(14))
    run_command("mean data.csv --plot out.svg", "\n".join([header, *rows]))
    assert "metric13" in (directory / "out.svg").read_text()


@pytest.mark.parametrize("name", ["data.csv", "./link.csv"])
def test_output_does_not_overwrite_input(run_failing, directory, name):
    (directory / "link.csv").symlink_to("data.csv")
    assert "would overwrite the input" in run_failing(f"mean data.csv --by g -o {name}", DATA)
    assert (directory / "data.csv").read_text() == DATA


def test_write_failure_preserves_old_output_and_removes_temporary_file(
    run_failing, directory, monkeypatch
):
    def raise_disk_full(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (directory / "data.csv").write_text(DATA)
    (directory / "out.csv").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert "Cannot write out.csv: No space" in run_failing("mean data.csv --by g -o out.csv")
    assert (directory / "out.csv").read_text() == "old"
    assert sorted(path.name for path in directory.iterdir()) == ["data.csv", "out.csv"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o nowhere/out.csv", "no directory nowhere"),
        ("-o out.xlsx", "cannot write a .xlsx"),
        ("--plot out.txt", "ends in .png"),
    ],
)
def test_invalid_output_path_is_rejected_before_input_is_read(run_failing, flags, message):
    assert message in run_failing(f"mean absent.csv {flags}")


def test_plot_without_matplotlib_names_extra(run_failing, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "'plot' extra" in run_failing("risk --dim 5 --plot out.png")


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("mean data.csv", "spend"),
        ("mean data.csv --by g --shrink", "spend"),
        ("compare data.csv --by g --columns x", "against a"),
        ("shrink data.csv --estimate x --se spend", "shrunk"),
        ("regress data.csv --target x --columns spend --missing drop-rows", "least squares"),
        (
            "regress data.csv --target spend --columns x,g --missing drop-rows --predict data.csv",
            "row",
        ),
        ("risk --dim 5 --loss kl", "Kullback"),
    ],
)
def test_command_writes_plot(run_command, directory, line, label):
    rows = [f"{'abcde'[i % 5]},{i * 7 % 11},{i or ''}\n" for i in range(30)]
    run_command(f"{line} --plot out.svg", "g,x,spend\n" + "".join(rows))
    assert label in (directory / "out.svg").read_text()


def test_missing_glyphs_give_note_or_stay_text_in_svg(run_command, directory):
    data = "\U00013000,y\n1,2\n3,5\n4,9\n"  # A hieroglyph.
    assert "shows boxes" in run_command("mean data.csv --plot m.png", data).stderr
    assert "shows boxes" not in run_command("mean data.csv --plot m.svg").stderr
    assert "\U00013000</text>" in (directory / "m.svg").read_text("utf-8")


def test_html_report_has_table_chart_inputs_and_command(run_command, directory):
    run_command("mean data.csv --by g -o 'my report.html'", DATA)

    page = html.unescape((directory / "my report.html").read_text("utf-8"))

    for expected in ("<table", "<svg", "Used 30 rows of data.csv", "--by g -o 'my report.html'"):
        assert expected in page


@pytest.mark.parametrize(
    ("flags", "name", "prefix"),
    [
        ("", "out.md", "# Proved"),
        ("", "out.HTM", "<!DOCTYPE html>"),
        ("", "out.txt", "Proved"),
        ("--format markdown", "out.txt", "# Proved"),
        ("--format csv", "tmp.Qx7Lw2Zk9B", "given,n,"),
    ],
)
def test_output_has_format_of_suffix_or_flag(run_command, directory, flags, name, prefix):
    run_command(f"bound --total-variance 1 --n 9 {flags} -o {name}")

    assert (directory / name).read_text("utf-8").startswith(prefix)


@pytest.mark.parametrize(
    "flags", ["-o a.tsv", "-o a.csv.gz", "-o a.docx", "-o a.pdf", "-o a.json --format csv"]
)
def test_output_suffix_of_another_format_is_rejected(run_failing, directory, flags):
    assert "--output" in run_failing(f"bound --total-variance 1 --n 9 {flags}")
    assert not list(directory.iterdir())
