"""A model that was stored in format 1 must open, and give the same detections, in every later release."""

import json
from pathlib import Path

import numpy as np
import pytest

import frcnn

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", ["fast", "balanced"])
def test_a_stored_model_gives_its_detections(name):
    expected = json.loads((STORED / f"{name}.json").read_text())["detections"]
    found = frcnn.load(STORED / f"{name}.safetensors", "cpu", "fp32").predict(STORED / "image.png")
    assert found.names == [row["name"] for row in expected] != []
    np.testing.assert_allclose(found.boxes, [row["box"] for row in expected], atol=0.05)
    np.testing.assert_allclose(found.scores, [row["score"] for row in expected], atol=0.001)
