import torch

from frcnn.model.cues import Tokens


def test_a_whole_images_mean_token_is_like_no_token():
    torch.manual_seed(0)
    tokens = Tokens.of(torch.randn(6, 8, 2, 32), (60, 80))
    boxes = torch.tensor([[0.0, 0, 80, 60], [0, 0, 10, 10]])
    whole, first_token = tokens.likeness(tokens.mean(tokens.distinct[:, :, -1], boxes))
    assert whole.abs().max() < 1e-3
    assert abs(first_token[0] - 1) < 1e-5
