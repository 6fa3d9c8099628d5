import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.reports.names import image_names, short_names, without_folders

PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(lambda parts: "/home/ada/" + "/".join(parts))


@given(st.sets(PATHS), st.integers(1, 3))
def test_different_paths_get_different_names_and_none_is_whole(paths, least):
    names = short_names(paths, least)
    assert len(set(names.values())) == len(paths)
    assert all(path.endswith(f"/{name}") and "home" not in name for path, name in names.items())


def test_an_image_is_named_from_data_or_else_by_its_last_folders(tmp_path):
    images = [f"{tmp_path}/day/cat/may/cam/1.png", "/mnt/share/set/day/cat/1.png", "/home/ada/2.png"]
    for data in (tmp_path, tmp_path / "labels.csv"):
        assert list(image_names(images, data).values()) == ["day/cat/may/cam/1.png", "day/cat/1.png", "2.png"]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("It links to /mnt/my share/cats/1.png, which is gone.", "It links to 1.png, which is gone."),
        ("Cannot be read (Permission denied: '/home/ada/1.png').", "Cannot be read (Permission denied: '1.png')."),
        (r"No such file: C:\Users\Ada\1.png", "No such file: 1.png"),
        ("day/cat/1.png is 3/4 of a file", "day/cat/1.png is 3/4 of a file"),
    ],
)
def test_an_error_loses_the_folders_of_a_full_path(message, shown):
    assert without_folders(message) == shown
