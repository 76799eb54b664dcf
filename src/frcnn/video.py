"""Video files and cameras, through PyAV. Frames are streamed: none is kept once it has been written."""

import json
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoStream
from numpy.typing import NDArray

from frcnn.detections import Detections
from frcnn.errors import FrcnnError
from frcnn.terminal import tracked

CAMERA_DRIVERS = {"win32": ("dshow", "video={}"), "darwin": ("avfoundation", "{}"), "linux": ("v4l2", "/dev/video{}")}
TICK = Fraction(1, 90_000)  # of the written video's clock, in seconds

Predict = Callable[[Iterable[NDArray]], Iterator[Detections]]


def annotate(source: Path | str, predict: Predict, drawn: Path, lines: Path) -> Counter[str]:
    """Write a video with boxes, and a line of JSON for each frame. Gives the most of each class in any one frame.

    A `source` that is not a path is a camera. Whatever ends the stream, both files are whole up to there.
    """
    most, times = Counter[str](), deque[float]()

    def upright_frames(stream: VideoStream) -> Iterator[NDArray]:
        first = None
        for number, frame in enumerate(container.decode(stream)):
            time = float(number / rate if frame.pts is None else frame.time)
            first = time if first is None else first
            times.append(time - first)
            width = round(frame.width * (stream.sample_aspect_ratio or 1))
            yield np.rot90(frame.to_ndarray(format="rgb24", width=width), round(frame.rotation / 90))

    try:
        with _opened(source) as container:
            if not container.streams.video:
                raise FrcnnError(f"{source} holds no video.")
            stream = container.streams.video[0]
            rate = stream.average_rate or stream.guessed_rate or Fraction(25)
            total = stream.frames or round((container.duration or 0) / av.time_base * rate)
            with _writer(drawn, rate) as write, lines.open("w", encoding="utf-8", buffering=1) as file:
                for number, found in enumerate(tracked(predict(upright_frames(stream)), total)):
                    time = times.popleft()
                    print(json.dumps({"frame": number, "time": round(time, 4), **found.as_record()}), file=file)
                    write(np.asarray(found.draw()), time)
                    most |= Counter(found.names)
    except av.FFmpegError as error:
        name = source if isinstance(source, Path) else f"camera:{source}"
        raise FrcnnError(f"{name} cannot be read or written as video: {error.strerror}") from error
    return most


@contextmanager
def _opened(source: Path | str) -> Iterator[InputContainer]:
    if isinstance(source, Path):  # as an open file, so that no name is taken for a URL
        with source.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            yield container
    else:
        driver, name = CAMERA_DRIVERS[sys.platform]
        with av.open(name.format(source), "r", driver, {"framerate": "30"}) as container:
            yield container


@contextmanager
def _writer(path: Path, rate: Fraction) -> Iterator[Callable[[NDArray, float], None]]:
    """H.264, with each frame at its own time, since a phone's frame rate varies."""
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", rate.limit_denominator(1001), {"preset": "veryfast"})
        stream.codec_context.time_base, last = TICK, -1

        def write(pixels: NDArray, time: float) -> None:
            nonlocal last
            if last < 0:
                stream.height, stream.width = (
                    side + side % 2 for side in pixels.shape[:2]
                )  # the codec needs even ones
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.time_base, frame.pts = TICK, (last := max(last + 1, round(time / TICK)))
            container.mux(stream.encode(frame))

        try:
            yield write
        finally:
            container.mux(stream.encode() if last >= 0 else [])
