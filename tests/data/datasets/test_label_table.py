import csv
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.data.datasets import read_dataset
from dgdeploy.errors import DgdeployError


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "in").mkdir()
    for name in ("a.png", "b 1.png", unicodedata.normalize("NFD", "é.png")):
        (folder / "in" / name).touch()

    def read_text(text, encoding="utf-8"):
        (folder / "labels.csv").write_bytes(text.encode(encoding))
        samples = read_dataset(folder / "labels.csv").samples
        return [(s.path.relative_to(folder).as_posix(), s.label, s.domain, s.group) for s in samples]

    read_text.folder = folder
    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "path,label,domain\nin/a.png,cat,north\nin/b 1.png,dog,south",
        "\ufeffPath;LABEL; Domain \r\nin\\a.png;cat;north\r\n;;\r\n\r\nin\\b 1.png; dog ;south;\r\n",
        "domain\tlabel\tnotes\tpath\nnorth\tcat\t\tin/a.png\nsouth\tdog\ta, b; c\t./in/b 1.png\n",
        'Survey, "May;;\rsep=;\r"path";"label";"domain"\r"in/a.png";"cat";"north"\r"in/b 1.png";"dog";"south"\r',
        "\ufeffpath,label,domain\nin/a.png,cat,north\n\ufeffpath,label,domain\nin/b 1.png,dog,south",
        'path, label, domain, notes\nin/a.png, cat, north, "two\nlines"\nin/b 1.png, dog, south\nin/a.png,cat,north',
    ],
)
def test_every_way_of_saving_gives_the_same_rows(read, text):
    assert read(text) == [("in/a.png", "cat", "north", ""), ("in/b 1.png", "dog", "south", "")]


def test_without_a_domain_column_the_file_names_the_domain(read):
    rows = read(f"path,label,group\n{read.folder}/in/a.png,cat,p1\nin/b 1.png,dog,")
    assert rows == [("in/a.png", "cat", "labels", "p1"), ("in/b 1.png", "dog", "labels", "")]


def test_accents_match_in_either_form(read):
    [(path, label, _, _)] = read("path,label\nin/é.png," + unicodedata.normalize("NFD", "café"))
    assert (read.folder / path).is_file() and label == "café"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class\nin/a.png,cat", "no header row with path and label"),
        ("path,label\n", "no rows"),
        ("path,label,Label\nin/a.png,cat,dog", "two columns named label"),
        ("title\npath,label\nin/a.png,cat\nin/b 1.png,", "Line 4 of .* has no label"),
        ("path,label,domain\nin/a.png,cat", "Line 2 of .* has no domain"),
        ("path,label\nin/a.png,#N/A", "Line 2 of .* has #N/A as its label"),
        ("path,label,group\nin/a.png,cat,#REF!", "has #REF! as its group"),
        ("path,label,domain\nin/a.png,cat,Train\nin/b 1.png,cat,Test", "look like splits"),
        ("path,label\nin/a,1.png,cat", "more cells than the header"),
        ('path,label\nin/a.png,"cat\nin/b 1.png,dog', "not valid CSV"),
        ('path,label\nin/a.png,"cat\nin/b 1.png,dog"', "line break in its label"),
        ("path,label\nin/a.png,cat\nin\\..\\in\\a.png,dog", "the labels 'cat' and 'dog'"),
        ("path,label,group\nin/a.png,cat,1\nin/a.png,cat,2", "the groups '1' and '2'"),
        ("path,label\nin/a.png,dog\nin/b 1.png,Dog", "'dog' and 'Dog' differ only in case"),
        ("path,label\nC:\\in\\a.png,cat", "None of the images .* exists"),
    ],
)
def test_a_faulty_table_is_refused(read, text, message):
    with pytest.raises(DgdeployError, match=message):
        read(text)


def test_an_encoding_is_never_guessed(read):
    for encoding in ("utf-16-le", "utf-16-be"):
        assert read("\ufeffpath\tlabel\r\nin/a.png\tcafé", encoding) == [("in/a.png", "café", "labels", "")]
    assert read("path,label\nin/a.png,cafe", "cp1252") == [("in/a.png", "cafe", "labels", "")]
    with pytest.raises(DgdeployError, match=r"Line 2 of .*CSV UTF-8"):
        read("path,label\nin/a.png,café", "cp1252")
    with pytest.raises(DgdeployError, match="CSV UTF-8"):
        read("path,label\nin/a.png,cat", "utf-16-le")


def test_windows_1252_is_read_where_the_paths_prove_it(read):
    assert read("Étude;\r\npath;label;group\r\nin\\a.png;cat;Müller", "cp1252") == [
        ("in/a.png", "cat", "labels", "Müller")
    ]
    [(path, *names)] = read("path;label;domain\r\nin\\é.png;café;été", "cp1252")
    assert (read.folder / path).is_file() and names == ["café", "été", ""]


@pytest.mark.parametrize(
    ("rows", "encoding"),
    [
        ("in/é.png,koń,a", "cp1250"),
        ("in/é.png,cat,Łeba", "cp1250"),
        ("in/a.png,cat,a\nin/кот.png,cat,a", "cp1251"),
        ("in/é.png,café,a", "mac-roman"),
        ("in/a.png,猫,a", "shift-jis"),
    ],
)
def test_other_code_pages_are_not_taken_for_it(read, rows, encoding):
    with pytest.raises(DgdeployError, match="CSV UTF-8"):
        read(f"path,label,domain\n{rows}", encoding)


def test_the_tables_own_place_proves_nothing(tmp_path):
    (folder := tmp_path / "año").mkdir()
    (folder / "a.png").touch()
    (folder / "año.csv").write_text("Étude\npath,label\na.png,cat", "cp1250")
    assert read_dataset(folder / "año.csv").domains == ["año"]
    (folder / "año.csv").write_text("path,label\na.png,koń", "cp1250")
    with pytest.raises(DgdeployError, match="CSV UTF-8"):
        read_dataset(folder / "año.csv")


def test_excels_unicode_text_is_a_table(read):
    (read.folder / "saved.txt").write_text("Path\tLabel\r\nin\\a.png\t猫\r\n", encoding="utf-16")
    assert [sample.label for sample in read_dataset(read.folder / "saved.txt").samples] == ["猫"]


def test_columns_that_are_not_used_are_named(read, caplog):
    with caplog.at_level("INFO", "dgdeploy"):
        read(",path,label,Groups,split\n0,in/a.png,cat,p1,test")
    assert caplog.text.rstrip().endswith("labels.csv: groups, split")


def test_a_table_beside_folders_is_pointed_out(read, caplog):
    read("path,label\nin/a.png,cat")
    with caplog.at_level("INFO", "dgdeploy"):
        assert {sample.label for sample in read_dataset(read.folder).samples} == {"in"}
    assert "not labels.csv" in caplog.text


def test_eval_reports_a_missing_file(cli, tiny_run, tiny_data, tmp_path):
    (tmp_path / "t.csv").write_text(f"path,label\n{tiny_data}/ink/bars/ink0.png,bars\ngone.png,bars")
    finished = cli("eval", tiny_run, tmp_path / "t.csv")
    assert finished.status == 1 and "gone.png" in finished.stderr


@given(label=st.text('ab,;"é\t ', min_size=1).map(lambda text: f"x{text}x"), delimiter=st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(read, label, delimiter):
    with (read.folder / "written.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["label", "path"], [label, "in/a.png"]])
    assert [sample.label for sample in read_dataset(read.folder / "written.csv").samples] == [label]


@given(st.lists(st.sampled_from(["in/a.png", "cat", "path", ",", ",", ";", '"', "\n", "\r", "\0", "\\", "é" * 300])))
def test_any_text_is_refused_or_gives_labelled_rows(read, pieces):
    try:
        rows = read("path,label\nin/b 1.png,dog\n" + "".join(pieces).replace("\\", "x\\"))
    except DgdeployError as error:
        assert "labels.csv" in error.cause
    else:
        assert rows[0][:2] == ("in/b 1.png", "dog") and all(label for _, label, _, _ in rows)
