from dgdeploy.tables import printable


def test_spaces_and_joiners_of_real_names_are_kept():
    name = "a\u00a0b\u3000c\u200cd"
    assert printable(name + "\x1b\u202e") == name + r"\x1b\u202e"
