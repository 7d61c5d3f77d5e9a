import pytest

from routecert.errors import InputError
from routecert.readers.names import canonical, identity, merge_spellings
from routecert.task import Source, SourceFormat, Task


def test_names_that_look_alike_have_one_spelling():
    assert canonical("St\u00a0Andre\u0301") == canonical("St Andr\u00e9")
    assert (canonical("3.0"), canonical("03")) == ("3", "03")


def test_identity_joins_what_may_be_one_name_and_nothing_else():
    groups = [
        ["7", "7.0", "007", "+7", "7,00", "7.000e+00", "\uff17", " 7\u200b"],
        ["70", "7e+01"],
        ["7e1"],
        ["0.5", ".50", "0,5"],
        ["P7", "p7"],
        ["True", "TRUE"],
        ["1"],
        ["\u00e9", "e\u0301", "\u00c9"],
        ["9" * 40],
        ["9" * 39 + "8"],
    ]
    identities = [{identity(text) for text in group} for group in groups]
    assert [len(found) for found in identities] == [1] * len(groups)
    assert len(set.union(*identities)) == len(groups)


def test_sure_spellings_merge_whatever_their_order():
    column = ["7.0", "7", "TRUE", "true", "FALSE", "\uff21", "A", "008"]
    expected = ["7", "7", "True", "True", "FALSE", "A", "A", "008"]
    assert merge_spellings(column, "units", "a.csv") == expected
    assert merge_spellings(column[::-1], "units", "a.csv") == expected[::-1]


@pytest.mark.parametrize("pair", [("007", "7"), ("P7", "p7"), ("1.1", "1.10")])
def test_doubtful_spellings_are_refused_with_the_pair(pair):
    with pytest.raises(InputError, match="a.csv has the units '{}' and '{}'".format(*pair)):
        merge_spellings(["x", *pair[::-1]], "units", "a.csv")


def test_served_category_is_found_by_identity_unless_two_could_be_meant():
    form = SourceFormat(categories={"c": ("007", "AA", "True", "aa")})
    assert [form.code_of("c", text) for text in ("7.0", "TRUE", "aa", "Aa", "new", "")] == [
        0,
        2,
        3,
        -1,
        -1,
        -1,
    ]


def test_label_is_found_as_the_training_file_spelt_it_or_by_its_class():
    task = Task((Source("a"),), ("ill", "well"), {"1": "ill", "2": "ill", "3": "well"})
    assert [task.class_of(text) for text in ("2.0", "03", "Well", "4", "")] == [0, 1, 1, None, None]
    assert Task.from_json(task.to_json()) == task


def test_class_names_are_no_labels_where_the_two_clash():
    task = Task((Source("a"),), ("0", "1"), {"1": "0", "2": "1"})
    assert [task.class_of(text) for text in "012"] == [None, 0, 1]
