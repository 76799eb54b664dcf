import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import frcnn

TIMES = [0, 0.04, 0.08, 0.2, 0.24]  # with a stall, as phones make


def film(path, picture, rotation=0):
    with av.open(str(Path(path).absolute()), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "10"}, width=picture.width, height=picture.height)
        stream.set_display_rotation(rotation)
        for time in TIMES:
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = round(25 * time), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("rotation", [0, 90, -90, 180])
def test_a_video_comes_out_upright_and_in_time(run, trained, shapes, rotation):
    upright = Image.open(shapes / "test" / "40.png")
    film("clip.mov", upright.rotate(-rotation, expand=True), rotation)  # a player turns it anticlockwise by this
    code, out, _ = run("predict", "clip.mov", "--model", trained, "--out", "out")
    assert code == 0 and "1 red" in out
    lines = [json.loads(line) for line in Path("out/clip.mov.jsonl").read_text().splitlines()]
    assert [(line["frame"], line["time"]) for line in lines] == list(enumerate(TIMES))
    expected = frcnn.load(trained).predict(upright)
    boxes = {found["name"]: found["box"] for found in lines[-1]["detections"]}
    np.testing.assert_allclose([boxes[name] for name in expected.names], expected.boxes, atol=3)
    with av.open("out/clip.mov.mp4") as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(TIMES)
    assert np.abs(frames[-1].to_ndarray(format="rgb24") - np.asarray(expected.draw(), float)).mean() < 22


def test_a_bad_video_is_named_and_the_rest_go_on(run, trained, shapes):
    film("good.mp4", Image.open(shapes / "test" / "40.png"))
    Path("bad.mp4").write_bytes(b"not a video")
    code, out, err = run("predict", "*.mp4", "--model", trained, "--out", "out", "--json")
    assert code == 1 and "bad.mp4 cannot be read" in err
    assert [record["video"] for record in json.loads(out)] == ["good.mp4"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["good.jsonl", "good.mp4", "predictions.json"]
    assert "replace the input" in run("predict", "good.mp4", "--model", trained, "--out", ".", "--overwrite")[2]


def test_a_video_goes_on_past_a_damaged_frame_and_odd_metadata(run, trained, shapes):
    with av.open("clip.avi", "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("mjpeg", 25, width=160, height=120, pix_fmt="yuvj420p")
        for number in range(6):
            for packet in stream.encode(av.VideoFrame.from_image(Image.open(shapes / "test" / "40.png"))):
                packet.update(b"\1" * packet.size if number == 2 else bytes(packet))
                container.mux(packet)
    Path("clip.avi").write_bytes(Path("clip.avi").read_bytes().replace(b"cafe", "café".encode("latin-1")))
    code, _, err = run("predict", "clip.avi", "--model", trained, "--out", "out")
    assert code == 0 and "1 of its frames" in err
    times = [json.loads(line)["time"] for line in Path("out/clip.avi.jsonl").read_text().splitlines()]
    assert times == [0, 0.04, 0.12, 0.16, 0.2]


def test_stopping_a_camera_leaves_whole_files(run, trained, monkeypatch):
    """FFmpeg's endless test picture stands in for the camera. Its sides are odd, which H.264 cannot hold."""
    plain, frames = av.open, iter(range(4))

    def draw(found):
        if next(frames, None) is None:
            raise KeyboardInterrupt
        return Image.fromarray(found.source)

    monkeypatch.setattr(av, "open", lambda *a: plain("testsrc=s=97x65", "r", "lavfi") if a[1] == "r" else plain(*a))
    monkeypatch.setattr(frcnn.Detections, "draw", draw)
    assert run("predict", "camera:0", "--model", trained, "--out", "out")[0] == 0
    with plain("out/camera-0.mp4") as container:
        assert len(list(container.decode(video=0))) == 4
    assert json.loads(Path("out/camera-0.jsonl").read_text().splitlines()[3])["width"] == 97
