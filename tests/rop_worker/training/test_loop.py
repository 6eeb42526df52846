from collections import Counter

import pytest
import torch
from rich.progress import Progress
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rop_worker.text.errors import UserError
from rop_worker.training.learner import Example, Learner
from rop_worker.training.loop import fit
from rop_worker.training.recipe import Schedule

EXAMPLES = [Example((), at % 10 == 0, {"x": at / 40}) for at in range(40)]


class Killed(Exception):
    pass


class Line(Learner):
    """Learns y = 2x from noisy points, through dropout and weights that are not contiguous."""

    examples = check = prepare = observe = calibrate = predict = card_fields = None

    def __init__(self, dies_at=None, errors=None, **settings):
        settings = {"epochs": 6, "patience": 6, "batch_size": 8, "learning_rate": 0.05} | settings
        super().__init__(Schedule(**settings), torch.device("cpu"), "")
        self.dies_at = dies_at
        self.errors = errors
        self.drawn = []

    def build_network(self, training):
        layers = torch.nn.Conv2d(2, 8, 2), torch.nn.Flatten(), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1)
        return torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def load(self, example, rng):
        if rng:
            self.drawn.append(example)
        if len(self.drawn) == self.dies_at:
            raise Killed
        return example.targets["x"] + (rng.normal(0, 0.01) if rng else 0)

    def loss(self, network, batch):
        x = torch.tensor(batch).float()[:, None]
        return (network(x[..., None, None] * torch.linspace(0, 1, 8).view(2, 2, 2)) - 2 * x).square().mean()

    def error(self, network, validation):
        return self.errors.pop(0) if self.errors else super().error(network, validation)


def run(learner, folder):
    network, history = fit(learner, EXAMPLES, EXAMPLES, folder, Progress(disable=True))
    return torch.cat([weight.flatten() for weight in network.state_dict().values()]).tolist(), history


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_a_run_killed_midway_ends_as_an_unbroken_one_does(tmp_path, optimiser):
    whole = run(Line(optimiser=optimiser), tmp_path / "whole")
    with pytest.raises(Killed):
        run(Line(dies_at=100, optimiser=optimiser), tmp_path / "broken")
    resumed = Line(optimiser=optimiser)

    assert run(resumed, tmp_path / "broken") == whole
    assert len(resumed.drawn) == 4 * 40
    assert whole[1].best_error < 0.33  # What a constant would leave.
    assert run(Line(optimiser=optimiser, seed=1), tmp_path / "other") != whole
    curve = EventAccumulator(str(tmp_path / "broken")).Reload().Scalars("validation")
    assert [point.step for point in curve] == [1, 2, 3, 4, 5, 6]


def test_it_stops_early_and_keeps_the_best_epoch(tmp_path):
    weights, history = run(Line(errors=[3, 1, 2, 2, 0], patience=2), tmp_path / "a")
    assert (history.epochs, history.best_epoch) == (4, 2)
    assert weights == run(Line(errors=[3, 1, 2], patience=1), tmp_path / "b")[0]


def test_without_a_patience_it_needs_no_validation_and_a_finished_run_is_only_read_back(tmp_path):
    first = Line(patience=None, errors=[float("nan")])
    again = Line(patience=None)
    weights, history = run(first, tmp_path)
    assert (history.epochs, history.best_epoch) == (6, 6)
    assert run(again, tmp_path) == (weights, history)
    assert not again.drawn


@pytest.mark.parametrize(("balance", "rare"), [(0, 4), (0.5, 10), (1, 20)])
def test_balance_sets_how_often_a_rare_class_comes(tmp_path, balance, rare):
    learner = Line(balance=balance)
    run(learner, tmp_path)
    assert Counter(example.label for example in learner.drawn)[True] / 6 == pytest.approx(rare, abs=2)


def test_a_loss_that_is_not_a_number_stops_the_run(tmp_path):
    with pytest.raises(UserError, match="learning_rate"):
        run(Line(errors=[float("nan")]), tmp_path)
