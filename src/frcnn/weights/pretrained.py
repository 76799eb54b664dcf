"""New detectors, on a trunk that timm pre-trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from timm.models import VisionTransformer
from torch import nn
from torch.overrides import TorchFunctionMode

from frcnn.config import Config
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRCNN

VGG_HEAD = [(4096, 7 * 7 * 512), (4096, 4096)]
LOCAL_COPY = "give a local copy with --backbone FILE"


class _Unfilled(TorchFunctionMode):
    """Layers get no random weights, which take time and memory and would only be replaced."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__.endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def untrained_model(config: Config, classes: Sequence[str], pretrained_transformer: bool = False) -> FasterRCNN:
    """With random weights, which need no download."""
    network = _network(config.backbone.partition(".")[0])
    return FasterRCNN(config, classes, network, _vit(config, pretrained_transformer))


def empty_model(config: Config, classes: Sequence[str], pretrained_transformer: bool = False) -> FasterRCNN:
    """For stored weights to fill, which may leave the frozen transformer out."""
    with _Unfilled():
        return untrained_model(config, classes, pretrained_transformer)


def new_model(
    config: Config, classes: Sequence[str], backbone: str | Path | None, pretrained: bool = True
) -> FasterRCNN:
    """`backbone` is a timm name that replaces the configuration's, or a file of weights for it."""
    file = Path(backbone) if backbone and Path(backbone).is_file() else None
    if backbone and not file:
        _check_name(str(backbone))
        config = config.changed({"backbone": backbone})
    return pretrained_model(config, classes, file) if pretrained else untrained_model(config, classes)


def pretrained_model(config: Config, classes: Sequence[str], file: Path | None = None) -> FasterRCNN:
    """The trunk's weights come from `file`, or else from the Hugging Face hub."""
    network = _network(config.backbone, pretrained=True, file=file)
    config = config.changed({name: network.pretrained_cfg[name] for name in ("mean", "std")})
    model = FasterRCNN(config, classes, network, _vit(config, pretrained=True))
    if file:  # timm passes over missing tensors, which would leave a random trunk
        needed = {f"{name}.weight" for name, layer in model.trunk.body.named_modules() if layer in model.trunk.convs}
        if not needed <= timm.models.load_state_dict(str(file)).keys():
            raise FrcnnError(f"{file} does not hold weights for {config.backbone}, under timm's names for its layers.")
    if config.backbone.startswith("vgg") and [layer.weight.shape for layer in model.head.hidden] == VGG_HEAD:
        for ours, theirs in zip(model.head.hidden, (network.pre_logits.fc1, network.pre_logits.fc2), strict=True):
            weight = theirs.weight.permute(0, 2, 3, 1).flatten(1)  # timm stores fc6 and fc7 as convolutions
            ours.load_state_dict({"weight": weight, "bias": theirs.bias})
    return model


def _vit(config: Config, pretrained: bool) -> Any:
    if not config.transformer:
        return None
    vit = _network(config.transformer, pretrained, advice="use --preset fast, which has no transformer")
    plain = type(vit) is VisionTransformer and vit.num_prefix_tokens == 1 and not vit.no_embed_class
    if not plain or not isinstance(vit.norm_pre, nn.Identity) or max(config.transformer_blocks) > len(vit.blocks):
        raise FrcnnError(f"{config.transformer} is not a plain ViT with a class token and those `transformer_blocks`.")
    return vit


def _check_name(name: str) -> None:
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        raise FrcnnError(f"The backbone {name!r} is neither a file nor a timm model, such as resnet34.a1_in1k.")


def _downloaded(name: str) -> str | None:
    """Weights that were downloaded before. timm itself would ask the hub each time, and wait for it when offline."""
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    path = repository and try_to_load_from_cache(repository, "model.safetensors")
    return path if isinstance(path, str) else None


def _network(name: str, pretrained: bool = False, file: Path | None = None, advice: str = LOCAL_COPY) -> Any:
    _check_name(name)
    try:
        stored = file or (pretrained and _downloaded(name))
        source = {"file": str(stored)} if stored else None
        return timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=source, num_classes=0)
    except Exception as error:  # the hub, its HTTP client and each file format raise their own kinds
        if file:
            raise FrcnnError(f"{file} does not hold weights for {name}.") from error
        raise FrcnnError(
            f"Could not download the weights of {name} from huggingface.co ({type(error).__name__}). "
            f"Check the connection, or {advice}."
        ) from error
