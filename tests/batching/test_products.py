import pytest
import torch
from torch.nn.functional import embedding_bag
from torch.testing import assert_close

from csefe_pyro.batching.products import bag_sums, capped_exp_, product


def with_gradients(function, *inputs):
    result = function(*inputs)
    return result, *torch.autograd.grad(result.sin().sum(), inputs)


def matrices(blocks, lines, columns, transposed, generator):
    shape = (columns, lines) if transposed else (lines, columns)
    table = torch.randn(blocks, *shape, generator=generator) / 10
    return (table.mT if transposed else table).requires_grad_()


@pytest.mark.parametrize("shape", [(1, 300, 65, 400), (3, 40, 500, 250), (2, 500, 300, 30)])
@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)])
def test_a_large_product_and_its_gradients_are_those_of_bmm(shape, transposed):
    (blocks, lines, inner, columns), generator = shape, torch.Generator().manual_seed(0)
    first = matrices(blocks, lines, inner, transposed[0], generator)
    second = matrices(blocks, inner, columns, transposed[1], generator)
    assert_close(with_gradients(product, first, second), with_gradients(torch.bmm, first, second), atol=1e-4, rtol=0)


def test_bags_that_are_empty_or_repeat_a_line_have_the_gradient_of_embedding_bag():
    table = torch.randn(6, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    places, starts, bag = map(torch.tensor, ([4, 1, 4, 0, 4, 1], [0, 3, 3, 5], [0, 0, 0, 2, 2, 3]))
    weights = torch.tensor([1.0, 0.5, 2.0, 0.0, -1.0, 3.0])
    assert_close(
        with_gradients(lambda each: bag_sums(each, places, starts, bag, weights), table),
        with_gradients(lambda each: embedding_bag(places, each, starts, mode="sum", per_sample_weights=weights), table),
    )


def test_the_capped_exponential():
    logs = torch.linspace(-40, 40, 81)
    assert_close(capped_exp_(logs.clone(), 30), logs.clamp(max=30).exp(), rtol=1e-5, atol=0)
