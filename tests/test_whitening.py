"""The head that decorrelates descriptors by their statistics in training."""

import numpy as np
import pytest
import torch

import desc3d


def test_it_matches_whitening_by_all_the_batches_at_once():
    stages = ["points", {"pointnet": {}}, {"embedding": {"size": 6}}, {"whitening": {"shrinkage": 1e-7}}]
    stage, rng = desc3d.compose({"stages": stages}).stages["whitening_0"].train(), np.random.default_rng(0)
    drift = np.linspace(0, 3, 2000)[:, None]  # so that the batches' means differ
    codes = torch.from_numpy(rng.normal(size=(2000, 6)) @ rng.normal(size=(6, 6)) + drift).float()
    for batch in codes.split(70):
        stage(batch)
    whitened = stage.eval()(codes)
    torch.testing.assert_close(whitened.mean(0), torch.zeros(6), atol=1e-3, rtol=0)
    torch.testing.assert_close(whitened.T.cov(correction=0), torch.eye(6) / 6, atol=1e-3, rtol=0)


def test_it_learns_under_a_loss_that_never_reads_it_and_is_stored(room, tmp_path):
    model = desc3d.train("points+tfn+folding+whitening", tmp_path / "model.safetensors", steps=6, batch=32, sources=1)
    assert [loss.name for loss in model.plan.losses] == ["chamfer"] and model.stages["whitening_0"].seen == 6 * 32
    whitened = desc3d.describe(room[0], 300, model).descriptors
    plain = whitened @ model.stages["whitening_0"].matrix.inverse().numpy()
    spreads = [np.linalg.svd(x - x.mean(0))[1] for x in (plain, whitened)]
    assert spreads[1][10] / spreads[1][0] > spreads[0][10] / spreads[0][0]


def test_a_handcrafted_descriptor_is_not_whitened_until_it_is_trained(room, tmp_path):
    with pytest.raises(desc3d.InputError, match="no trained weights"):
        desc3d.describe(room[0], 5, "shot352+whitening")
    model = desc3d.train("shot352+whitening", tmp_path / "model.safetensors", steps=2, batch=16, sources=1)
    assert not np.allclose(*(desc3d.describe(room[0], 5, each).descriptors for each in (model, "shot352")), atol=0.01)
