import signal

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import frcnn
from frcnn import presets
from frcnn.model.cues import CellCues, RegionCues, Tokens
from frcnn.model.transformer import Transformer
from frcnn.ops.pooling import bin_weights
from frcnn.training import token_cache
from frcnn.weights.model_file import Header, Seen, write_model


def test_tokens_are_timms_own():
    torch.manual_seed(0)
    vit = timm.create_model("vit_small_patch14_dinov2", dynamic_img_size=True, depth=3, init_values=0.5).eval()
    image = torch.rand(3, 84, 112)
    mean, std = (torch.tensor(vit.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    with torch.no_grad():
        maps = vit.forward_intermediates((image[None] - mean) / std, [0, 2], norm=True, intermediates_only=True)
    config = presets.BALANCED.changed({"transformer_blocks": [1, 3], "transformer_tokens": 48})
    torch.testing.assert_close(Transformer(vit, config)(image), torch.cat(maps).permute(2, 3, 0, 1), atol=1e-4, rtol=0)


def test_bins_average_when_they_shrink_and_interpolate_when_they_enlarge():
    row, low, high = torch.rand(12), torch.tensor([0.0]), torch.tensor([12.0])
    torch.testing.assert_close(bin_weights(low, high, 4, 12) @ row, F.avg_pool1d(row[None], 3))
    torch.testing.assert_close(
        bin_weights(low, high, 30, 12) @ row, F.interpolate(row[None, None], 30, mode="linear")[0]
    )
    assert not bin_weights(high + 1, high + 9, 4, 12).any()


def test_likeness_outlines_an_object():
    """An object fills the middle 6 × 6 of 18 × 18 tokens, and so the middle two thirds of its own box's outline."""
    tokens = torch.tensor([1.0, -1, 0]).repeat(18, 18, 1, 1)
    tokens[6:12, 6:12] = torch.tensor([0.0, 1, -1])
    cues, seen = RegionCues(3, 4, 2), []
    cues.outline.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].view(2, 9, 9)))
    cues([Tokens.of(tokens, (180, 360))], [torch.tensor([[120.0, 60, 240, 120]])])
    edge = torch.tensor([0, 0.5, 1, 1, 1, 1, 1, 0.5, 0])
    for outline in seen[0]:
        torch.testing.assert_close((outline - outline.min()) / (outline.max() - outline.min()), edge[:, None] * edge)


def test_tokens_land_on_their_own_part_of_a_padded_batch():
    tokens, cues = torch.zeros(4, 6, 1, 2), CellCues(2, 1)
    tokens[1, 4, 0, 0] = 1
    cues.load_state_dict({name: w * 0 for name, w in cues.state_dict().items()} | {"content.weight": torch.eye(1, 2)})
    (level,) = cues([Tokens.of(tokens, (128, 192))], (10, 16), stride=16)[0]
    assert (level == level.max()).nonzero().tolist() == [[2, 8], [2, 9], [3, 8], [3, 9]]
    assert not level[9].any() and not level[:, 13:].any()


@pytest.fixture
def options(small, tiny, tmp_path):
    """For a run of a tiny `balanced`, from a file so that nothing is downloaded."""
    settings = small("balanced") | {"pyramid_width": 32, "rpn_width": 32, "head_widths": [64], "short_side": 96}
    torch.manual_seed(0)
    model = frcnn.build("balanced", pretrained=False, config=settings)
    write_model(model, Header(model.config, model.classes, Seen()), path := tmp_path / "first.safetensors")
    return {"init": path, "config": {"short_side": 96, "roi_samples": 32}, "device": "cpu", "precision": "fp32"}


def test_it_learns_with_each_image_through_the_frozen_transformer_once(shapes, options, monkeypatch):
    passes, forward = [], Transformer.forward
    monkeypatch.setattr(Transformer, "forward", lambda *arguments: passes.append(1) or forward(*arguments))
    frcnn.train(shapes, "run", epochs=8, **options)
    assert len(passes) == 40
    assert frcnn.evaluate("run", shapes, "test").summary["AP50"] > 0.7
    before, after = load_file(options["init"]), load_file("run/model.safetensors")
    assert all(np.array_equal(before[name], after[name]) for name in before if name.startswith("transformer."))


def test_neither_resuming_nor_a_full_cache_changes_a_bit(shapes, options, before_step, monkeypatch):
    frcnn.train(shapes, "alone", steps=22, **options)
    before_step(18, lambda: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(token_cache, "MOST_BYTES", 20_000)
    with pytest.raises(KeyboardInterrupt):
        frcnn.train(shapes, "run", steps=22, **options)
    frcnn.train(resume="run")
    torch.testing.assert_close(load_file("run/model.safetensors"), load_file("alone/model.safetensors"), atol=0, rtol=0)
