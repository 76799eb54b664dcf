"""The detector as one ONNX file. It needs the `export` extra."""

import os
from importlib.util import find_spec

from frcnn.errors import FrcnnError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this as it is imported


def require(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise FrcnnError(f"ONNX files need more packages: pip install {' '.join(missing)}")
