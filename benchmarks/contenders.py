"""One contender of speed.py. It warms up, and then for each photo's number that it reads, writes what the job took."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FOLDER, JOB, NAME = Path(sys.argv[1]), *sys.argv[2:]
FACTS, PHOTOS = json.loads((FOLDER / "facts.json").read_text()), torch.load(FOLDER / "photos.pt")
DEVICE, TRAINING = torch.device(FACTS["device"]), JOB == "training"

Work = Callable[[dict], object]


def in_torch(model: torch.nn.Module, call: Work, precision: str = "float32") -> Work:
    """`call` gives the boxes, or in training the losses."""
    model.train(TRAINING)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.SGD(weights, 1e-6, momentum=0.9, weight_decay=1e-4)

    def work(photo: dict) -> None:
        narrow = nullcontext() if precision == "float32" else torch.autocast(DEVICE.type, getattr(torch, precision))
        with torch.set_grad_enabled(TRAINING), narrow:
            result = call({name: tensor.to(DEVICE) for name, tensor in photo.items()})
        if TRAINING:
            sum(result.values()).backward()
            optimizer.step()
            optimizer.zero_grad()

    return work


def torchvision_model() -> torch.nn.Module:
    from peers import torchvision_network

    model = torchvision_network(FACTS["network"])
    model.load_state_dict(torch.load(FOLDER / "torchvision.pth"))
    return model


def torchvision(kind: str) -> tuple[Work, str]:
    if kind == "ONNX":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(exported("torchvision"), options)
        return lambda photo: session.run(None, {"image": (photo["image"] / 255).contiguous().numpy()}), "float32"
    model, precision = torchvision_model().to(DEVICE), "float32"
    if kind != "as shipped":
        model, precision = model.to(memory_format=torch.channels_last), FACTS["precision"]
    if kind == "compiled":  # the rest has shapes that depend on the boxes
        for part in model.backbone, model.rpn.head, model.roi_heads.box_head:
            part.compile(options={"freezing": not TRAINING})

    def call(photo: dict) -> object:
        return model([photo["image"] / 255], [photo | {"labels": photo["labels"] + 1}] if TRAINING else None)

    return in_torch(model, call, precision), precision


def detectron2(_: str) -> tuple[Work, str]:
    from detectron2.data.transforms import ResizeShortestEdge
    from detectron2.structures import Boxes, Instances
    from detectron2.utils.events import EventStorage
    from peers import detectron2_network

    model = detectron2_network(torch.load(FOLDER / "torchvision.pth"), str(DEVICE))

    def call(photo: dict) -> object:
        image = photo["image"].permute(1, 2, 0).cpu().numpy()
        resize = ResizeShortestEdge([800, 800], 1333).get_transform(image)
        given = {"image": torch.tensor(resize.apply_image(image)).permute(2, 0, 1)}
        boxes = Boxes(photo["boxes"] * resize.new_h / resize.h)
        labels = {"instances": Instances(given["image"].shape[1:], gt_boxes=boxes, gt_classes=photo["labels"])}
        with EventStorage():
            return model([given | (labels if TRAINING else {"height": resize.h, "width": resize.w})])

    return in_torch(model, call), "float32"


def frcnn(kind: str) -> tuple[Work, str]:
    from frcnn import Objects, load
    from frcnn.training.learner import Learner

    if kind in ("ONNX", "int8"):
        detector = load(exported(kind))
    else:
        model = {"balanced": "voc", "fast": FOLDER / "fast.safetensors"}.get(kind, FOLDER / "frcnn.safetensors")
        detector = load(model, str(DEVICE), "fp32" if kind == "fp32" else "auto")
    precision = {"": FACTS["precision"], "fp32": "float32", "ONNX": "float32"}.get(kind, "")  # "": no share of peak
    if not TRAINING:
        return lambda photo: detector.predict(photo["image"], score=0.05), precision
    learner = Learner(detector.network)
    return lambda p: learner.step([([p["image"]], [Objects(p["boxes"], p["labels"])])], 0, progress=0), precision


def exported(kind: str) -> Path:
    """Made in another process, whose memory does not count."""
    subprocess.run([sys.executable, __file__, FOLDER, "export", kind], check=True, stdout=sys.stderr)
    return FOLDER / f"{kind}.onnx"


def export(kind: str) -> None:
    path = FOLDER / f"{kind}.onnx"
    if kind == "torchvision":
        torch.onnx.export(
            torchvision_model().eval(), ([PHOTOS[0]["image"] / 255],), path, input_names=["image"], dynamo=False
        )
        return
    import onnx

    from frcnn import export
    from frcnn.deploy.quantizing import quantized

    if not (plain := FOLDER / "ONNX.onnx").exists():
        export(FOLDER / "frcnn.safetensors", plain)
    if kind == "int8":
        onnx.save(quantized(onnx.load(plain), (photo["image"] for photo in PHOTOS[:2])), path)


def main() -> None:
    library, _, kind = NAME.partition(" ")
    with redirect_stdout(sys.stderr):
        work, precision = {"torchvision": torchvision, "detectron2": detectron2, "frcnn": frcnn}[library](kind)
        work(PHOTOS[0])
    print("ready", flush=True)
    for number in sys.stdin:
        began = time.perf_counter()
        work(PHOTOS[int(number)])
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        seconds = time.perf_counter() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        peak = torch.cuda.max_memory_allocated() or peak if DEVICE.type == "cuda" else peak
        print(json.dumps({"seconds": seconds, "megabytes": peak / 1e6, "precision": precision}), flush=True)


if __name__ == "__main__":
    export(NAME) if JOB == "export" else main()
