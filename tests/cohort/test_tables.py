import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histotailor.cohort.tables import read_table
from histotailor.problems import InputError

CLEAN = [["a/1.png", "solid", "007", 0.5], ["b/2.png", "NA", "1E5", 0.25]]


def read(tmp_path, content):
    path = tmp_path / "labels.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, ("path", "label"), ("patient", "mpp", "x"))


@pytest.mark.parametrize(
    "content",
    [
        "path,label,patient,mpp\na/1.png,solid,007,0.5\nb/2.png,NA,1E5,0.25\n",
        "\ufeffPath;Label;Patient;MPP\r\na\\1.png;solid;007;0,5\r\n;;;\r\nb\\2.png;NA;1E5;0,25",
        "Labels, May\n\n path \t label\tpatient\tmpp\tnote\n"
        "./a/1.png\t solid \t007\t.5\n\nb/2.png\tNA\t1E5\t0.25\tok\n",
        'sep=,\n,mpp,patient,"label",path,\n,0.5,007, "solid",a/1.png,\n,0.25,1E5,NA,b/2.png,,\n',
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, content):
    assert read(tmp_path, content)[["path", "label", "patient", "mpp"]].to_numpy().tolist() == CLEAN


@given(
    st.lists(st.text('ab,;|"\té0 ', min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_any_separator(tmp_path_factory, labels, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(
            [["path", "label"], *(["a.png", name] for name in labels)]
        )
    assert read_table(path, ("path", "label"), ()).label.tolist() == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row with 'path' and 'label'"),
        ("path,label\né.png,a".encode("cp1252"), "not UTF-8"),
        ("path,label,Label\na,b,c", "two columns named 'label'"),
        ("path,label,Patient ID\na,b,c", "'Patient ID' but none named 'patient'"),
        ("path,label\na,b,c", "line 2: has more cells"),
        ("path,label\n\n,b", "line 3: has no path"),
        ("path,label,x\na,b,1.024", "thousands or a fraction"),
        ("path,label,mpp\na,b,20x", "mpp '20x' is not a positive number"),
        ('path,label\na,"b\nc,d\n', "Close the quote"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    return tmp_path / "labels.xlsx"


def test_a_workbook_reads_as_its_text_would(tmp_path):
    rows = [
        ["My labels"],
        [],
        [None, "Path", "Label", "Patient", "mpp"],
        [None, "a.png", 0, "007", 0.5],
        [None, "b.png", 1, 12, None],
    ]
    table = read_table(
        workbook(tmp_path, notes=[["hello"]], data=rows), ("path", "label"), ("patient", "mpp")
    )
    assert table[["path", "label", "patient"]].to_numpy().tolist() == [
        ["a.png", "0", "007"],
        ["b.png", "1", "12"],
    ]
    assert table.mpp[0] == 0.5 and table["where"][1].endswith("line 5")
    with pytest.raises(InputError, match="in the sheets 'old' and 'new'"):
        read_table(workbook(tmp_path, old=rows, new=rows), ("path", "label"), ())


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    book = openpyxl.load_workbook(
        path := workbook(tmp_path, data=[["path", "label"], ["a", "x"], ["b"], ["c"]])
    )
    book["data"].merge_cells("B2:B3")
    book.save(path)
    assert read_table(path, ("path", "label"), ()).label.tolist() == ["x", "x", ""]
