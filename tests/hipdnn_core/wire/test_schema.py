import pytest

from hipdnn_core.wire.schema import read_types


def test_spaces_in_a_field_do_not_matter():
    fields = read_types("table T { a:int; b : [long] ; c:float=1.5 (provisional); }")["T"].fields
    assert [(each.name, each.type_name, each.is_vector, each.default_text) for each in fields] == [
        ("a", "int", False, ""),
        ("b", "long", True, ""),
        ("c", "float", False, "1.5"),
    ]


@pytest.mark.parametrize("field", ["b: int = -1", "b: other.Type", "b int", "b: int c: int"])
def test_a_field_that_cannot_be_read_is_not_skipped(field):
    with pytest.raises(ValueError, match=f"the field '{field}' of T"):
        read_types(f"table T {{ a: int; {field}; d: int; }}")
