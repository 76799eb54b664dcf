"""Which device to compute on, and in which precision."""

import os
from functools import cache

import torch

from frcnn import presets
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.records import Objects
from frcnn.weights.pretrained import untrained_model

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Bytes. Once it has freed a block so large, glibc reuses smaller ones, where it would ask the system for fresh pages,
# which are slow (see M_MMAP_THRESHOLD in mallopt's manual). Elsewhere the block does nothing.
LARGE_BLOCK = 31 << 20


def place(model: FasterRCNN, device: str, precision: str, compile: bool = False) -> FasterRCNN:
    torch.empty(LARGE_BLOCK, dtype=torch.uint8)
    where = choose_device(device)
    model.precision = choose_precision(precision, where)
    model.to(where)
    if compile:
        _compile(model)
    return model


def _compile(model: FasterRCNN) -> None:
    """The layers that run over whole maps, once for all image sizes. The rest has shapes that depend on the boxes."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=model.device))
    except Exception as error:  # each back end has its own kinds
        raise FrcnnError("--compile needs a C++ compiler for a CPU, or Triton for a GPU, and none works.") from error
    for part in model.trunk, model.rpn, *(model.transformer.blocks if model.transformer else [model.pyramid]):
        if part:
            part.compile(dynamic=True)


def choose_device(name: str) -> torch.device:
    if name in ("auto", "cuda") and torch.cuda.is_available():
        if "LOCAL_RANK" in os.environ:  # under torchrun, each process has a GPU of its own
            torch.cuda.set_device(choose_device(f"cuda:{os.environ['LOCAL_RANK']}"))
        return torch.device("cuda")
    if name == "auto":
        return torch.device("mps" if torch.backends.mps.is_available() and agrees_with_cpu("mps") else "cpu")
    try:
        if name.partition(":")[0] not in ("cpu", "cuda", "mps"):
            raise RuntimeError(name)
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise FrcnnError(f"This machine has no device {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from error


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` takes 16 bits only where they are quicker than fp32."""
    if name in PRECISIONS:
        return PRECISIONS[name]
    if name != "auto":
        raise FrcnnError(f"There is no precision {name!r}. Use auto, {', '.join(PRECISIONS)}.")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    has = torch.cpu.get_capabilities().get
    # Intel's AVX-512 BF16 is slower than its fp32, and some virtual machines hide its AMX. Only AMD has SSE4a.
    if device.type == "cpu" and (has("amx_bf16") or (has("avx512_bf16") and has("sse4a"))):
        return torch.bfloat16
    return torch.float32


@cache
def agrees_with_cpu(device: str) -> bool:
    """Whether a small training step gives the CPU's gradients there. Apple's MPS has been known to give NaN."""
    try:
        for pooling in "align", "max":
            expected, got = _trial_step("cpu", pooling), _trial_step(device, pooling)
            if not (got - expected).norm() <= 0.05 * expected.norm():
                return False
    except RuntimeError:  # an operator that the device lacks
        return False
    return True


def _trial_step(device: str, pooling: str) -> torch.Tensor:
    """Every anchor and RoI is sampled, so that the device's own random numbers play no part."""
    everything = {"anchor_samples": 4096, "roi_samples": 4096, "roi_jitter": 0, "train_proposals": (20, 20)}
    config = presets.FAST.changed({**everything, "short_side": 64, "backbone": "resnet10t", "pooling": pooling})
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        model, image = untrained_model(config, ["thing"]).to(device), torch.rand(3, 64, 96)
        model.losses([image], [Objects(torch.tensor([[8.0, 12, 50, 40]]), torch.tensor([0]))]).total.backward()
    return torch.cat([weight.grad.flatten().cpu() for weight in model.parameters() if weight.grad is not None])
