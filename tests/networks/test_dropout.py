import pytest
import torch

from marl_grid.networks.architectures import Dropout, torch_seed


@pytest.mark.parametrize("share", [0.1, 0.5, 0.7])
def test_it_drops_its_share_of_every_column_and_keeps_the_mean(share):
    rows, layer = torch.ones(20_001, 7), Dropout(share)
    with torch_seed(0):
        kept = layer(rows)
    assert (kept == 0).float().mean(dim=0).tolist() == pytest.approx([share] * 7, abs=0.015)
    assert kept.mean().item() == pytest.approx(1, abs=0.015)
    assert layer.eval()(rows) is rows
