import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bangforbuck.engine.data.labels_file import read_rows
from bangforbuck.engine.data.loading import describe, load_for_scoring
from bangforbuck.engine.errors import UserError
from tests.data.folders import fill, labels_of, paths_in, reasons, save

EXPECTED = {"images/007.png": "café", "images/b.png": "dog"}


def read(root, table):
    save(root, *EXPECTED)
    (root / "labels.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
    return describe(root)


@pytest.mark.parametrize(
    "table",
    [
        "file,label\nimages/007.png,café\nimages/b.png,dog",
        "\ufeffFile name;Class\r\n007.png;café\r\nb.png;dog\r\n;\r\n",
        "sep=;\nMy labels\n\nlabel;image\rcafé;007.png\rdog;b.png\r",
        "path\tlabel\t\nC:\\me\\images\\007.PNG\tcafé\t\n./images/b.png\tdog\t\n",
        ',image_id,label\n0, 7 , "cafe\u0301"\n1,b,dog\n',
        "007.png,café\nb.png,dog\n",
        "id,label\n7.0,café\nb,dog\n",
        "id,breed\n007,café\nb,dog\n",
        "file,label\n007.png,café\nfile,label\nb.png,dog\nb.png,Dog\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, table):
    survey = read(tmp_path, table)
    assert (labels_of(survey), reasons(survey)) == (EXPECTED, {})


@pytest.mark.parametrize(
    "table, cause",
    [
        ("", "no header"),
        ("a,b,c\n007.png,1,2\n", "no header"),
        ("file,label\n007.png,café\n".encode("cp1252"), "not UTF-8"),
        ("file,label\n007.png,café\n".encode("utf-16"), "not UTF-8"),
        ("file,label\n007.png,cat, big\n", "line 2: there are more cells"),
        ('file,label\n007.png,"cat\nb.png,dog\n', "line 2: .* quotation marks"),
        ("file,label,Label\n007.png,a,b\n", "two label columns"),
        ("file,label\n007.png,cat\n007.png,dog\n", "line 3 and line 2 disagree"),
        ("file,label,split\n007.png,cat,later\n", "'later' is no split"),
        ("file,label\nother/007.png,cat\n", "names no picture that is here"),
        ("file,label\n007.png,\n", "gives no image a label"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, table, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, table)


def test_a_name_that_fits_two_pictures_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"line 2: b\.png could be images/b\.png or more/b\.png"):
        read(save(tmp_path, "more/b.png"), "file,label\nb.png,dog\n")


def test_rows_and_pictures_without_a_partner_are_reported(tmp_path):
    save(tmp_path, "images/blank.png", "images/unlisted.png")
    survey = read(tmp_path, "file,label\n007.png,1.0\nb.png,2.0\nblank.png,NaN\ngone.png,1.0\n")
    assert survey.classes == ("1", "2")
    assert reasons(survey) == {
        "images/blank.png": "no label on line 4 of labels.csv",
        "images/unlisted.png": "no label: it is not in labels.csv",
        "gone.png": "line 5 of labels.csv names no picture that is here",
    }


def test_a_group_is_the_same_with_or_without_a_decimal_point(tmp_path):
    groups = read(tmp_path, "file,label,group\n007.png,a,12\nb.png,b,12.0\n").groups
    assert groups[0] == groups[1]


def test_splits_come_from_a_column_or_from_folders(tmp_path):
    column = fill(tmp_path / "column", "test_shots")
    rows = ["0,a,Train", "1,b,", "2,a,validation", "3,b,test"]
    (column / "labels.csv").write_text("\n".join(["id,label,split", *rows]))
    folders = fill(tmp_path / "folders", "train", "test")
    for split in ("train", "test"):
        (folders / split / "labels.csv").write_text("id,label\n0,a\n1,a\n2,b\n3,b\n")
    assert paths_in(describe(column), "val") == {"test_shots/2.png"}
    assert paths_in(describe(column), "test") == {"test_shots/3.png"}
    assert paths_in(describe(folders), "test") == {f"test/{index}.png" for index in range(4)}


@pytest.mark.parametrize("header, row", [("file,group", ""), ("file,group,label", ",{}")])
def test_a_signer_stays_in_one_split(tmp_path, header, row):
    fill(tmp_path, "a", "b", "c", each=14)
    rows = [f"{n}/{i}.png,signer {i // 2}{row.format(n)}" for n in "abc" for i in range(14)]
    (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
    survey = describe(tmp_path)
    signers = [{int(p[2:-4]) // 2 for p in paths_in(survey, split)} for split in survey.splits]
    assert [len(found) for found in signers] == [5, 1, 1]
    assert len(set(load_for_scoring(tmp_path, (8, 8), 3).groups)) == 7


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.text("aé猫 ,;\t\"'\n=", min_size=1).map(str.strip), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_label_survives_a_spreadsheet(tmp_path_factory, labels, delimiter, encoding):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([("file", "label"), *enumerate(labels)])
    assert [row.label for row in read_rows(path)] == labels
