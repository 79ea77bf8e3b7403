"""Data files as people save them give the clean file's table, or a message with the cause."""

from unicodedata import normalize

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bayeswork import ModelError, datafile


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return datafile.read(tmp_path / name)

    return read


CLEAN = "durée,âge,sol\n1.5,20,sec\n-2.25,31,mouillé\n3,42,sec\n"
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "combining accents": normalize("NFD", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Field trial\n\n" + CLEAN,
    "padded title": "Field trial,,\n,,\n" + CLEAN,
    "title with a comma": "Field trial, 2020\n" + CLEAN.replace(",", ";").replace(".", ","),
    "empty rows": "\n" + CLEAN.replace("sec\n", "sec\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing separators": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form):
    expected = {"durée": [1.5, -2.25, 3], "âge": [20, 31, 42], "sol": ["sec", "mouillé", "sec"]}
    data = read(FORMS[form])
    pd.testing.assert_frame_equal(data.frame, pd.DataFrame(expected), check_exact=True)
    assert data.findings == []


@pytest.mark.parametrize("name", ["hours", "time to failure (h)", "km/h"])
@pytest.mark.parametrize("cells", [["3", "5"], ["-3.5", "-0.1"], ["3E+00", "1.25E+02"]])
def test_one_column_is_not_split(read, name, cells):
    frame = read("\n".join([name, *cells])).frame
    assert frame.to_dict("list") == {name: [float(cell) for cell in cells]}


def test_the_end_of_a_long_file_is_read_like_its_start(read):
    frame = read("x,who\n" + "1,Ann\n" * 40_000 + '2.5,"Zoë, Jr"\n').frame
    assert frame.shape == (40_001, 2)
    assert frame.iloc[-1].tolist() == [2.5, "Zoë, Jr"]


@pytest.mark.parametrize("cells", ["1,234.5;-2.5", "1.234,5;-2,5", "1 234,5;\N{MINUS SIGN}2,5"])
def test_thousands_are_read_where_they_leave_no_doubt(read, cells):
    frame = read("x;y\n{};1\n{};2\n".format(*cells.split(";"))).frame
    assert frame["x"].tolist() == [1234.5, -2.5]


@pytest.mark.parametrize("cells", ["1,200,000;2,500", "1.200.000;2.500", "1200000;2\u00a0500"])
def test_so_are_those_of_whole_numbers(read, cells):
    frame = read("x;y\n{};1\n{};2\n".format(*cells.split(";"))).frame
    assert frame["x"].tolist() == [1_200_000, 2500]


def test_three_decimals_after_a_comma_follow_the_other_columns(read):
    assert read("x;y\n1,234;0,5\n2,500;2\n").frame["x"].tolist() == [1.234, 2.5]


def test_a_month_is_not_a_decimal(read):
    assert read("x\n01.2020\n11.2020\n").frame["x"].tolist() == ["01.2020", "11.2020"]


def test_numbers_keep_every_digit(read):
    values = np.random.default_rng(1).normal(size=200).tolist()
    assert read("\n".join(["x", *map(repr, values)])).frame["x"].tolist() == values


def test_a_name_is_not_a_pattern(read):
    read("x\n1\n", "run1.csv")
    assert read("x\n2\n", "run[1].csv").frame["x"].tolist() == [2]


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "#N/A", "NaN", "NULL", "."])
def test_a_gap_is_missing_and_its_row_stays(read, gap):
    frame = read(f"x,y\n{gap},1\n2,3\n").frame
    np.testing.assert_array_equal(frame.to_numpy(), [[np.nan, 1], [2, 3]])


def test_words_dates_and_codes_stay_text(read):
    row = ["no", "2020-01-31", "31.01.2020", "007", "12345678901234567890", "None"]
    data = read("a,b,c,d,e,f\n" + ",".join(row))
    assert data.frame.iloc[0].tolist() == row
    assert data.findings == []


def test_false_is_not_a_nonempty_string(read):
    assert read("x\nTRUE\nFALSE\n").frame["x"].astype(bool).tolist() == [True, False]


def test_an_index_column_needs_no_name(read):
    assert read(",x\n0,5\n1,6\n").frame.to_dict("list") == {"Unnamed: 0": [0, 1], "x": [5, 6]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no data"),
        ("x,y\n", "no data"),
        ("1,2\n3,4\n", "Row 1 .* holds numbers"),
        ("x,y\na,1,2\nb,3,4\n", "Row 2 .* holds numbers"),
        ("hours\n3,5\n5,2\n", "write decimals with a point"),
        ("x,x\n1,2\n", "2 columns 'x'"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "Row 4 .* does not line up"),
        ("x,y\n1,2\n3\n5,6\n", "Row 3 .* does not line up"),
        ("x,y\n1,2\n3,4\n\nSource: me\n", "Row 5 .*Source: me"),
        ('x,y\n1,a\n2,"b\n3,c\n', "row 3 .* quote"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00\xff\xfe\x80" * 20, "not UTF-8 text"),
        (CLEAN.encode("cp1252"), "Save it as CSV UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ModelError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("Title\n\nx,y\n1,1\noops,2\n3,3\n", "row 5 .* 'oops'"),
        ("x;y\n1,5;1\noops;2\n3,5;3\n", "row 3 .* 'oops'"),
        ('x,y\n"1,200",1\n35,2\n', "row 2 .* '1,200'"),
        ("x;y\n35;0,5\n1.200;2\n", "row 3 .* '1.200'"),
        ("x;y\n850;1\n1.200;2\n", "row 3 .* '1.200'"),
        ("x;y;z\n1,234;0,5;0.5\n", "row 2 .* '1,234'"),
        ("x\n3%\n5%\n", "row 2 .* '3%'"),
    ],
)
def test_a_stray_value_is_named_with_its_column_and_row(read, content, place):
    with pytest.raises(ModelError, match=f"'x' .*{place}"):
        read(content).frame["x"].to_numpy(float)


@pytest.mark.parametrize(
    "use",
    [pd.factorize, pd.Categorical, pd.get_dummies, np.unique, np.mean, lambda x: x == 1],
)
def test_a_column_with_a_stray_word_cannot_become_a_factor(read, use):
    with pytest.raises(ModelError, match="'3b'"):
        use(read("x\n1\n2\n3b\n").frame["x"])


def test_such_a_column_blocks_no_other_and_is_text_on_request(read):
    data = read("id,y\n1,5\n2,6\n3b,7\n")
    assert data.frame.dropna()["y"].tolist() == [5, 6, 7]
    assert data.frame["id"].astype(str).tolist() == ["1", "2", "3b"]
    assert [(each.code, each.variables) for each in data.findings] == [
        ("unreadable_column", ("id",))
    ]


@pytest.fixture
def workbook(tmp_path):
    def workbook(sheet=None, merged=None, **sheets):
        book = openpyxl.Workbook()  # its first sheet stays empty
        for name, rows in sheets.items():
            page = book.create_sheet(name)
            for row in rows:
                page.append(row)
        if merged:
            page.merge_cells(merged)
        book.save(tmp_path / "data.xlsx")
        return datafile.read(tmp_path / "data.xlsx", sheet)

    return workbook


CELLS = [["durée ", "âge", "sol"], [1.5, 20, "sec"], [-2.25, "31", "mouillé "], [3, 42, "sec"]]


@pytest.mark.parametrize(
    "rows",
    [CELLS, [["Field trial"], [], *CELLS[:2], [], *CELLS[2:]], [[None, *row] for row in CELLS]],
    ids=["clean", "title and empty rows", "margin"],
)
def test_a_workbook_gives_the_clean_table(read, workbook, rows):
    pd.testing.assert_frame_equal(workbook(trial=rows).frame, read(CLEAN).frame, check_exact=True)


def test_of_several_sheets_one_must_be_chosen(workbook):
    sheets = {"one": CELLS, "two": [["x"], [0.1 + 0.7], [True]]}
    with pytest.raises(ModelError, match=r"'one' and 'two'\. Choose one with --sheet"):
        workbook(**sheets)
    assert workbook(notes=[["Collected in May"]], one=CELLS).frame.shape == (3, 3)
    assert workbook("one", **sheets).frame.shape == (3, 3)


def test_a_cell_in_error_is_not_taken_for_a_gap(workbook):
    data = workbook(trial=[["Title"], ["x", "y"], [1, 1], ["#DIV/0!", "#N/A"], [3, 3]])
    assert "row 4 of the data file has '#DIV/0!'" in data.findings[0].message
    assert data.frame["y"].isna().tolist() == [False, True, False]


def test_a_merged_label_is_for_each_of_its_rows(workbook):
    data = workbook(merged="A2:A3", trial=[["site", "y"], ["a", 1], [None, 2], ["b", 3]])
    assert data.frame["site"].tolist() == ["a", "a", "b"]


def test_a_damaged_workbook_is_refused(read):
    with pytest.raises(ModelError, match="as a workbook"):
        read(CLEAN, "data.xlsx")


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Sum"])
def test_a_row_of_totals_is_left_out_and_reported(read, label):
    data = read(f"{CLEAN}2.25,93,{label}\n")
    pd.testing.assert_frame_equal(data.frame, read(CLEAN).frame)
    assert [each.code for each in data.findings] == ["totals_row"]


@pytest.mark.parametrize("last", ["2.25,93,", ",93,", "0.75,31,Mean"])
def test_a_row_that_may_be_a_summary_is_refused(read, last):
    with pytest.raises(ModelError, match=r"Row 5 .* looks like a summary"):
        read(f"{CLEAN}{last}\n")


@pytest.mark.parametrize(
    "content", ["y\n1\n2\n3\n6", "x,y\n5,1\n5,2\n5,3\n5,6", "k,y\ntotal,1\na,1\nb,1\ntotal,3"]
)
def test_a_sum_by_chance_is_data(read, content):
    assert len(read(content).frame) == 4


SALES = "a;1.000,5;2\nb;20;3\nc;30;7\n"


@pytest.mark.parametrize(
    ("body", "row"),
    [
        (f"{SALES}Yhteensä;1.050,5;12\n", 5),
        (f"{SALES}Total (n = 3);1.050,5;4\n", 5),
        (f"{SALES}North total;1.050,5;12\n{SALES}", 5),
        (f"{SALES}Total;1.050,5;12\n" * 2, 5),
        (f"Total;1.050,5;12\n{SALES}", 2),
        (f"{SALES}Mean;350,2;4\nSD;563,2;2,6\n", 5),
    ],
)
def test_a_summary_under_another_name_or_in_another_place_is_refused(read, body, row):
    with pytest.raises(ModelError, match=f"Row {row} .* looks like a summary"):
        read(f"k;x;y\n{body}")


@pytest.mark.parametrize("label", ["Total", "average", "ALL", "Total Energies"])
def test_data_under_such_a_name_are_kept(read, label):
    assert len(read(f"k;x;y\n{SALES}{label};25;4\n{SALES}").frame) == 7
