import pickle

import pytest
import timm
import torch
import torch.nn.functional as F

from frcnn import FrcnnError, presets
from frcnn.model.layers import Conv, Linear, convolve_and_pool
from frcnn.model.trunk import Trunk


@pytest.mark.parametrize(("channels", "size", "stride"), [(8, 3, 1), (8, 3, 2), (8, 1, 1), (8, 1, 2), (128, 3, 1)])
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("with_residual", [False, True])
@pytest.mark.parametrize("bf16", [False, True])
def test_every_route_gives_the_plain_result(channels, size, stride, gradient, with_residual, bf16):
    torch.manual_seed(0)
    conv = Conv(channels, channels, size, relu=True, stride=stride, padding=size // 2)
    conv.scale = torch.rand(channels)
    x = torch.randn(2, channels, 19, 21)
    expected = F.conv2d(x, conv.weight, None, stride, size // 2) * conv.scale[:, None, None] + conv.bias[:, None, None]
    residual = torch.randn_like(expected) if with_residual else None
    expected = (expected + residual if with_residual else expected).relu()
    with torch.set_grad_enabled(gradient), torch.autocast("cpu", enabled=bf16):
        got = conv(x, residual)
    torch.testing.assert_close(got.float(), expected, atol=0.05 if bf16 else 1e-4, rtol=0)


@pytest.mark.parametrize("change", ["fused optimiser", "in place", "state dict"])
def test_prepared_weights_follow_every_change(change):
    torch.manual_seed(0)
    layer, x = Linear(16, 16).eval(), torch.randn(4, 16)
    layer(x).sum().backward()
    with torch.no_grad():
        before = layer(x)
        if change == "fused optimiser":
            torch.optim.AdamW(layer.parameters(), 0.1, fused=True).step()
        elif change == "in place":
            layer.weight.lerp_(torch.randn(16, 16), 0.5)
        else:
            layer.load_state_dict(Linear(16, 16).state_dict())
        assert not torch.allclose(layer(x), before)
        torch.testing.assert_close(layer(x), F.linear(x, layer.weight, layer.bias).relu())


@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenetv3_small_050", "efficientnet_b0", "regnety_002", "convnext_atto", "densenet121"]
)
@pytest.mark.parametrize("gradient", [False, True])
def test_a_rewritten_trunk_gives_timms_own_maps(name, gradient):
    torch.manual_seed(0)
    network = timm.create_model(name).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in layer.weight, layer.running_var:
                torch.nn.init.uniform_(tensor, 0.7, 1.3)
            for tensor in layer.bias, layer.running_mean:
                torch.nn.init.normal_(tensor, std=0.1)
    x, expected = torch.randn(2, 3, 96, 64), []
    hooks = [
        network.get_submodule(stage["module"]).register_forward_hook(lambda _, __, out: expected.append(out.clone()))
        for stage in network.feature_info
        if stage["reduction"] >= 8
    ]
    network(x)
    for hook in hooks:
        hook.remove()
    with torch.set_grad_enabled(gradient):
        got = Trunk(network, presets.FAST).train()(x)
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


def test_a_network_without_the_strides_is_refused():
    with pytest.raises(FrcnnError, match="test_vit cannot be the trunk"):
        Trunk(timm.create_model("test_vit"), presets.FAST.changed({"backbone": "test_vit"}))


@pytest.mark.parametrize("height", [2, 3, 17, 40, 41])
@pytest.mark.parametrize("count", [1, 3])
def test_a_block_in_bands_gives_the_plain_result(height, count, monkeypatch):
    monkeypatch.setattr("frcnn.model.layers.BAND_VALUES", 300)
    torch.manual_seed(0)
    convs, x = [Conv(4, 4, 3, relu=True) for _ in range(count)], torch.randn(2, 4, height, 11)
    with torch.no_grad():
        got = convolve_and_pool(x, *convs)
        for conv in convs:
            x = F.conv2d(x, conv.weight, conv.bias, padding=1).relu()
    torch.testing.assert_close(got, F.max_pool2d(x, 2))


def test_a_trunk_of_such_blocks_can_be_pickled():
    trunk, x = Trunk(timm.create_model("vgg11", mlp_ratio=0.001), presets.VGG16), torch.rand(1, 3, 32, 48)
    torch.testing.assert_close(pickle.loads(pickle.dumps(trunk))(x), trunk(x))
