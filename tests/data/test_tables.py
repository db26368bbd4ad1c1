"""Downloads whose tables are not called labels.csv, and groups that names give away."""

import pytest

from bangforbuck.engine.data.loading import describe
from bangforbuck.engine.errors import UserError
from tests.data.folders import fill, labels_of, paths_in, reasons, save

ROWS = "0.png,a\n1.png,a\n2.png,b\n3.png,b\n"


def write(root, tables):
    for name, text in tables.items():
        (root / name).write_text(text)
    return root


def labelled(folder):
    return {f"{folder}/{index}.png": label for index, label in enumerate("aabb")}


def test_a_competition_is_labelled_by_its_training_table_alone(tmp_path):
    tables = {
        "train.csv": "id_code,diagnosis\n" + ROWS,
        "test.csv": "id_code\n0\n1\n2\n3\n",
        "sample_submission.csv": "id_code,diagnosis\n0,a\n1,a\n2,a\n3,a\n",
    }
    survey = describe(write(fill(tmp_path, "train_images", "test_images"), tables))
    assert labels_of(survey) == labelled("train_images")
    assert set(reasons(survey)) == set(labelled("test_images"))


def test_each_split_can_have_a_table(tmp_path):
    tables = dict.fromkeys(["Training_set.csv", "Testing_set.csv"], "filename,label\n" + ROWS)
    survey = describe(write(fill(tmp_path, "train", "test"), tables))
    assert labels_of(survey) == labelled("train") | labelled("test")
    assert paths_in(survey, "test") == set(labelled("test"))


def test_a_table_labels_the_test_images_beside_class_folders(tmp_path):
    tables = {"Test.csv": "Path,ClassId\n" + ROWS}
    survey = describe(write(fill(tmp_path, "Train/a", "Train/b", "Test"), tables))
    assert (len(labels_of(survey)), survey.skipped) == (12, [])
    assert paths_in(survey, "test") == set(labelled("Test"))


def test_parts_of_a_download_are_no_classes(tmp_path):
    save(tmp_path, "images_part_1/x.png", "images_part_1/y.png", "images_part_2/z.png")
    write(tmp_path, {"metadata.csv": "lesion_id,image_id,dx\n7,x,nv\n8,y,mel\n7,z,nv\n"})
    survey = describe(tmp_path)
    assert survey.classes == ("mel", "nv")
    assert survey.groups[0] == survey.groups[2] != survey.groups[1]


def test_a_column_for_each_class(tmp_path):
    table = "filename, a, b\n0.png, 1, 0\n1.png, 1.0, 0\n2.png, 0, 1\n3.png, 0, 1\n"
    write(fill(tmp_path, "train"), {"train/_classes.csv": table})
    assert labels_of(describe(tmp_path)) == labelled("train")
    write(tmp_path, {"train/_classes.csv": table.replace("2.png, 0", "2.png, 1")})
    with pytest.raises(UserError, match="line 4: both a and b are marked"):
        describe(tmp_path)


def test_other_columns_of_numbers_are_no_classes(tmp_path):
    table = "file,group,x,y\na/0.png,one,1,0\na/1.png,one,0,1\na/2.png,two,1,2\n"
    assert describe(write(fill(tmp_path, "a", "b"), {"labels.csv": table})).classes == ("a", "b")


def test_a_table_that_is_passed_over_is_reported_and_can_be_the_data(tmp_path):
    write(fill(tmp_path, "cat", "dog"), {"mood.csv": "file,label\ncat/0.png,sad\ndog/0.png,glad"})
    survey = describe(tmp_path)
    assert survey.classes == ("cat", "dog")
    assert "give this file as the data" in reasons(survey)["mood.csv"]
    assert describe(tmp_path / "mood.csv").classes == ("glad", "sad")


def test_rival_tables_are_refused(tmp_path):
    write(fill(tmp_path, "images"), dict.fromkeys(["old.csv", "new.csv"], "file,label\n" + ROWS))
    with pytest.raises(UserError, match="both hold labels"):
        describe(tmp_path)
    assert labels_of(describe(tmp_path / "new.csv")) == labelled("images")


@pytest.mark.parametrize(
    "pattern, groups",
    [
        ("{label}/{source}_jpg.rf.{version:032x}.png", 12),
        ("{label}/Patient {source}/{version}.png", 6),
        ("{label}/person{source}_virus_{version}.png", 6),
        ("person{label}/{source}_{version}.png", 36),
        ("{label}/person{source}x{version}.png", 36),
    ],
)
def test_names_give_groups(tmp_path, pattern, groups):
    paths = [
        pattern.format(label=label, source=source, version=version)
        for label in (0, 1)
        for source in range(6)
        for version in range(3)
    ]
    survey = describe(save(tmp_path, *paths))
    assert sum(len(set(survey.groups[rows])) for rows in survey.splits.values()) == groups


def test_a_row_without_its_picture_takes_none_from_another_split(tmp_path):
    tables = {
        "train.csv": "id,label\n0,a\n1,a\n2,b\n3,b\n",
        "test.csv": "id,label\n0,b\n1,a\n2,b\n",
    }
    (fill(tmp_path, "train", "test") / "test/0.png").unlink()
    survey = describe(write(tmp_path, tables))
    assert labels_of(survey)["train/0.png"] == "a"
    assert paths_in(survey, "test") == {"test/1.png", "test/2.png"}
    assert "line 2 of test.csv" in reasons(survey)["0"]


def test_a_class_called_valid_is_no_split(tmp_path):
    rows = [f"{name.lower()}/{n}.png,{name}\n" for name in ("Valid", "Invalid") for n in range(4)]
    write(fill(tmp_path, "valid", "invalid"), {"labels.csv": "file,label\n" + "".join(rows)})
    assert describe(tmp_path).drawn == ("val", "test")


def with_columns(root, headings, *cells):
    rows = [f"{n}.png,{'ab'[n % 2]},{cells[n // 4 % len(cells)]}\n" for n in range(24)]
    return write(fill(root, "images", each=24), {"labels.csv": f"{headings}\n" + "".join(rows)})


@pytest.mark.parametrize("heading", ["subject", "Person", "part_id", "patient no"])
def test_other_headings_make_groups(tmp_path, heading):
    assert (
        len(set(describe(with_columns(tmp_path, f"file,label,{heading}", *"uvwxyz")).groups)) == 6
    )


def test_a_treatment_group_does_not_hide_the_patients(tmp_path):
    with_columns(tmp_path, "file,label,patient_id,group", "1,control", "2,treated", "3,control")
    with pytest.raises(UserError, match="both patient_id and group"):
        describe(tmp_path)


def test_a_column_of_splits_may_have_any_heading(tmp_path):
    survey = describe(with_columns(tmp_path, "file,label,Usage", *["Training"] * 5, "PublicTest"))
    assert paths_in(survey, "test") == {f"images/{n}.png" for n in range(20, 24)}


def test_a_group_that_validation_shares_with_training_is_counted(tmp_path):
    cells = ["p,train", "q,train", "r,train", "s,train", "t,train", "p,val"]
    assert describe(with_columns(tmp_path, "file,label,group,split", *cells)).shared_scenes == 4
