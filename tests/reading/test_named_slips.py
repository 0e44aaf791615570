"""A refusal names what is wrong with the file."""

import pytest

import liop
from tests.support.reading import policy_of, read


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a,b\n1,x\n2,y\n\x1a", "Ctrl-Z"),
        ("a,b\r\n1,x\r\n2,y\x1a", "Ctrl-Z"),
        ("b\nx\ny\n\x1a\n", "Ctrl-Z"),
        ('a,b\n1,x\n2,"say \\"hi\\""\n', "backslash"),
        ('a,b\n1,x\n2,"5 ft 4\\", tall"\n3,z\n', "backslash"),
    ],
)
def test_a_habit_of_other_programs_is_named(tmp_path, text, named):
    (file := tmp_path / "t.csv").write_bytes(text.encode())
    with pytest.raises(liop.InputError, match=named):
        read(file, policy_of({"b": "text"}))


def test_a_lookup_file_that_was_left_out_is_named(tmp_path):
    (file := tmp_path / "t.csv").write_text("a,b\n1,x\n")
    select, types = "FROM t ANTI JOIN optout USING (a)", {"t": {}, "optout": {}}
    with pytest.raises(liop.InputError, match="reads optout, and no file of that name") as error:
        read(file, policy_of({"b": "text"}), select=select, types=types)
    assert "Catalog" not in str(error.value)
