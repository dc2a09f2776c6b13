import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointflow.data.formats.decimals import NotANumberError, parse_numbers

WORDS = st.one_of(
    st.from_regex(r"-?[0-9]{1,9}(\.[0-9]{0,9})?", fullmatch=True),
    st.floats().map(repr),
    st.floats().map("{:+.18E}".format),
)


def parse(text, separator=" "):
    return parse_numbers(np.frombuffer(text.encode(), np.uint8), separator)


@given(
    st.lists(st.lists(WORDS, max_size=5), min_size=1, max_size=5),
    st.sampled_from([(" ", " "), (" ", " \t "), (",", ","), (";", " ; "), ("\t", "\t")]),
)
def test_ragged_rows_read_as_python_reads_them(rows, style):
    separator, gap = style
    values, widths = parse("".join(f" {gap.join(row)} \n" for row in rows), separator)
    assert widths.tolist() == [len(row) for row in rows]
    assert list(map(repr, values.tolist())) == [repr(float(word)) for row in rows for word in row]


def test_rounding_is_exact_on_both_sides_of_the_fast_path():
    rng = np.random.default_rng(0)
    words = [f"{value:.{places}f}" for places in range(19) for value in rng.normal(0, 9, 500)]
    assert parse(" ".join(words) + "\n")[0].tolist() == [float(word) for word in words]


@pytest.mark.parametrize("word", ["", "-", ".", "1.2.3", "1-2", "1e", "0x10", "1_0", "1 2", "é"])
def test_a_non_number_is_located(word):
    with pytest.raises(NotANumberError) as caught:
        parse(f"1e3,nan\n\n1e2,{word},3\n4e0\n", ",")
    assert (caught.value.row, caught.value.column, caught.value.word) == (2, 1, word)
