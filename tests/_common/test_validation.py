import numpy as np
import pytest

from tfpipe._common.validation import whole_number
from tfpipe.errors import InputError


@pytest.mark.parametrize("value", [2.5, True, np.array(2.5), np.array([2, 3])])
def test_what_is_not_one_integer_is_refused_and_never_rounded(value):
    with pytest.raises(InputError, match="a whole number"):
        whole_number("batch_size", value)
