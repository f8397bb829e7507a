import copy

import pytest
import torch

from ehr.errors import NearcaseError
from model.training import Schedule, fit, rmsprop, seeded


def run(validation, schedule, seed=0):
    """Trains one weight, and gives the network, the curve, and the weight that each validation saw."""
    with seeded(seed):
        network = torch.nn.Linear(1, 1, bias=False)
    seen, losses = [], iter(validation)

    def validate():
        seen.append(network.weight.item())
        return next(losses)

    def loss(rows):
        return (network(rows[:, None].float()) - 1).square().mean()

    optimizer = torch.optim.SGD(network.parameters(), 1e-3)
    return network, fit(network, optimizer, loss, 10, validate, schedule, seed=seed, stage="Training"), seen


@pytest.mark.parametrize("average", [0, 2])
def test_it_stops_early_and_keeps_the_best_weights(average):
    network, curve, seen = run([5, 3, 4, 4, 1], Schedule(epochs=9, patience=2, batch=3, average=average))
    assert [epoch["validation"] for epoch in curve] == [5, 3, 4, 4]
    assert network.weight.item() == seen[1] != seen[-1]


def test_the_seed_alone_sets_the_result_and_the_callers_random_state_is_kept():
    state = torch.get_rng_state()
    first, again, other = (run([3, 2], Schedule(2, 2, 3), seed)[1] for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_a_loss_that_is_not_finite_ends_training():
    assert len(run([1, float("nan"), 0], Schedule(3, 3, 3))[1]) == 1
    with pytest.raises(NearcaseError, match="not a finite number"):
        run([float("nan")], Schedule(3, 3, 3))


def test_rmsprop_takes_the_steps_of_torch_s_own():
    with seeded(0):
        ours, x = torch.nn.Linear(6, 3), torch.randn(20, 8, 6)
    theirs = copy.deepcopy(ours)
    optimizers = (
        rmsprop(list(ours.parameters()), 1e-2, 0.1),
        torch.optim.RMSprop(theirs.parameters(), 1e-2, weight_decay=0.1),
    )
    for network, optimizer in zip((ours, theirs), optimizers, strict=True):
        for batch in x:
            optimizer.zero_grad()
            (network(batch) - 1).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
