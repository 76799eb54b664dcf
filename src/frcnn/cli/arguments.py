"""The commands and their options. This imports next to nothing, so that --help answers at once."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any

from frcnn import presets

WRITTEN_FORMATS = ("coco", "voc", "yolo")
MODEL = "a run folder, a .safetensors, .onnx or torchvision Faster R-CNN .pth file, voc or coco"


def parser() -> ArgumentParser:
    top = ArgumentParser("frcnn", description="Train and use a Faster R-CNN object detector.", suggest_on_error=True)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> ArgumentParser:
        description = f"{purpose[0].upper()}{purpose[1:]}."
        return commands.add_parser(name, help=purpose, description=description, suggest_on_error=True)

    demo = command("demo", "detect objects in a photo, then train a detector on generated shapes")
    _output(demo)

    check = command("check", "show what a dataset holds, and what is wrong with it")
    _data(check)
    _output(check, json=True)

    convert = command("convert", "write a dataset in another format")
    _data(convert)
    convert.add_argument("out", type=Path, metavar="OUT", help="the folder to write")
    convert.add_argument("--to", required=True, choices=WRITTEN_FORMATS)
    _overwrite(convert)

    train = command("train", "train a detector on a dataset")
    _data(train, nargs="?")
    train.add_argument(
        "--resume", type=Path, metavar="RUN", help="go on with an interrupted run; needs no other option"
    )
    train.add_argument("--preset", metavar="P", help=f"{', '.join(presets.PRESETS)} (default: {presets.DEFAULT})")
    length = train.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, metavar="M", help="finish within this time, validation included")
    length.add_argument("--epochs", type=float, metavar="E", help="passes over the training images")
    length.add_argument("--steps", type=int, metavar="S", help="batches to learn from")
    train.add_argument("--schedule", choices=("joint", "alternating"), help="default: joint")
    train.add_argument("--batch-size", type=int, metavar="B", help="images a batch")
    train.add_argument("--accumulate", type=int, metavar="N", help="batches a step, for want of memory")
    train.add_argument("--no-flip", dest="flip", action="store_const", const=False, help="for classes with a direction")
    train.add_argument("--tensorboard", action="store_const", const=True, help="also log to RUN/tensorboard")
    train.add_argument("--seed", type=int, metavar="N", help="default: 0")
    train.add_argument("--init", metavar="MODEL", help="start from a model, or from backbone: the trunk alone")
    _classes(train)
    train.add_argument("--backbone", metavar="NAME", help="another trunk: a timm name, or a file of weights")
    train.add_argument("--train-split", metavar="S", help="default: train, or everything when there are no splits")
    train.add_argument(
        "--val-split", metavar="S", help="a split, or none (default: val, or a part of the training images)"
    )
    train.add_argument(
        "--config", type=Path, metavar="FILE", help="TOML, YAML or JSON that changes the preset's settings"
    )
    _hardware(train)
    train.set_defaults(device=None, precision=None, compile=None)  # so that --resume can tell what was given
    _output(train)

    evaluate = command("eval", "score a model on a dataset")
    evaluate.add_argument("model", metavar="MODEL", help=MODEL)
    _data(evaluate)
    _split(evaluate)
    evaluate.add_argument("--metric", default="coco", choices=("coco", "voc07", "voc12"), help="default: coco")
    _model_options(evaluate)

    predict = command("predict", "find objects in images and videos")
    predict.add_argument("sources", nargs="+", metavar="SOURCE", help="a file, a folder, a pattern or camera:0")
    _default_model(predict)
    predict.add_argument("--score", type=float, metavar="T", help="keep scores above this (default: the model's own)")
    predict.add_argument("--tile", type=int, metavar="PX", help="look at large images in parts of this side; 0: whole")
    predict.add_argument("--only", type=_names, metavar="A,B", help="keep only these classes")
    predict.add_argument(
        "--agnostic", action="store_true", help="of overlapping boxes keep one, whatever their classes"
    )
    predict.add_argument("--to", choices=WRITTEN_FORMATS, help="write label files, instead of drawn images")
    _model_options(predict)

    explain = command("explain", "write a page that shows each stage of the detector on one image")
    explain.add_argument("image", type=Path, metavar="IMAGE")
    _default_model(explain)
    _data(explain, "--data", "that holds the image: adds its labels, the losses and why objects were missed")
    _output_file(explain, "PAGE.html")
    _hardware(explain)

    export = command("export", "write a model as one ONNX file")
    export.add_argument("model", metavar="MODEL", help=MODEL)
    export.add_argument("--int8", action="store_true", help="quantise, calibrating on --data")
    _data(export, "--data", "on which to score the export beside the model")
    _split(export)
    _output_file(export, "FILE.onnx")
    return top


def _data(command: ArgumentParser, name: str = "data", purpose: str = "", **how: Any) -> None:
    what = f"a dataset {purpose}" if purpose else "a dataset's folder, label file or data.yaml"
    command.add_argument(name, type=Path, metavar="DATA", help=what, **how)
    command.add_argument("--format", help="voc, coco, yolo, labelme, cvat or csv (default: found from the files)")
    command.add_argument("--unlabelled", choices=("skip", "negative"), help="what a YOLO image with no label file is")


def _split(command: ArgumentParser) -> None:
    command.add_argument("--split", metavar="S", help="the images to score (default: the model's validation images)")


def _default_model(command: ArgumentParser) -> None:
    command.add_argument("--model", default=presets.BUNDLED, help=f"{MODEL} (default: {presets.BUNDLED})")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _output_file(command: ArgumentParser, name: str) -> None:
    command.add_argument("--out", type=Path, metavar=name, required=True)
    _overwrite(command)
    _classes(command)


def _classes(command: ArgumentParser) -> None:
    command.add_argument("--classes", type=_names, metavar="A,B", help="a .pth file's classes, without the background")


def _model_options(command: ArgumentParser) -> None:
    _classes(command)
    _hardware(command)
    _output(command, json=True)


def _hardware(command: ArgumentParser) -> None:
    command.add_argument("--device", default="auto", metavar="D", help="auto (default), cpu, cuda, cuda:N or mps")
    command.add_argument("--precision", default="auto", choices=("auto", "fp32", "bf16", "fp16"))
    command.add_argument(
        "--compile", action=BooleanOptionalAction, default=False, help="use torch.compile: for long jobs on a GPU"
    )


def _output(command: ArgumentParser, json: bool = False) -> None:
    command.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    _overwrite(command)
    if json:
        command.add_argument("--json", dest="as_json", action="store_true", help="print the result as JSON")


def _overwrite(command: ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace files that exist")
