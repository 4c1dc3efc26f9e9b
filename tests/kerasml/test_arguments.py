import numpy as np
import pytest

from kerasml import arguments


def test_numpy_scalars_become_python_numbers_that_a_config_can_hold():
    assert type(arguments.integer("n", np.int64(3))) is int
    assert type(arguments.number("x", np.float32(0.5), above=0, at_most=0.5)) is float


@pytest.mark.parametrize(
    ("check", "expected", "received"),
    [
        (lambda: arguments.integer("x", True), "an integer >= 1", "True"),
        (lambda: arguments.integer("x", 2.0), "an integer >= 1", "2.0"),
        (lambda: arguments.integer("x", -1, at_least=0), "an integer >= 0", "-1"),
        (lambda: arguments.number("x", float("inf")), "a finite number", "inf"),
        (lambda: arguments.number("x", 1, at_least=0, below=1), "a finite number >= 0 and < 1", "1"),
        (lambda: arguments.number("x", 0, above=0, at_most=1), "a finite number > 0 and <= 1", "0"),
        (lambda: arguments.one_of("x", ["min"], {"min": 0, "max": 1}), "one of 'min', 'max'", "['min']"),
        (lambda: arguments.instance("x", 1, str, list), "an instance of str or list", "1"),
    ],
)
def test_an_error_gives_the_argument_the_expected_and_the_received_value(check, expected, received):
    with pytest.raises(ValueError) as error:
        check()
    assert str(error.value) == f"Expected `x` to be {expected}. Received: x={received}"
