import pytest
import torch

from frcnn.training.muon import ROUNDS, Muon, evened


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (16, 16)])
def test_singular_values_are_evened_and_directions_kept(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = torch.logspace(3, 1.5, min(shape))
    core = left.T @ evened(left * values @ right) @ right.T
    assert ((core.diagonal() > 0.6) & (core.diagonal() < 1.25)).all()
    torch.testing.assert_close(core, core.diagonal().diag(), atol=0.01, rtol=0)


def test_a_convolutions_steps_are_torchs_muons_on_its_flattened_weight():
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(8, 4, 3, 3).contiguous(memory_format=torch.channels_last))
    theirs, first = torch.nn.Parameter(ours.detach().flatten(1).clone()), ours.detach().flatten(1).clone()
    muon = Muon([{"params": [ours], "lr": 0.1, "weight_decay": 0.05}])
    vars(muon).update(grad_scale=None, found_inf=torch.zeros(()))
    oracle = torch.optim.Muon([theirs], 0.1, 0.05, momentum=0.9, ns_steps=ROUNDS, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.flatten(1).clone()
        muon.step()
        oracle.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * (theirs - first).norm()  # torch's is in bf16
