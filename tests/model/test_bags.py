import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from model.bags import Bags

ROWS = st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(-3, 3)), max_size=4), min_size=1, max_size=4)


@settings(max_examples=30)
@given(ROWS)
def test_a_product_and_its_gradient_are_those_of_the_dense_rows(rows):
    columns, weights = np.reshape([pair for row in rows for pair in row], (-1, 2)).T
    ends = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    bags = Bags(columns.astype(np.int32), weights.astype(np.float32), ends)
    matrix = torch.arange(18.0).view(6, 3).requires_grad_()
    sparse, dense = bags.times(matrix), bags.dense(6) @ matrix
    torch.testing.assert_close(sparse, dense)
    torch.testing.assert_close(*(torch.autograd.grad(own.square().sum(), matrix) for own in (sparse, dense)))
