"""Video files and cameras, through PyAV. Frames are streamed: none is kept once it has been written."""

import json
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoStream
from numpy.typing import NDArray

from frcnn.detections import Detections
from frcnn.errors import FrcnnError
from frcnn.terminal import say, tracked

CAMERA_DRIVERS = {"win32": ("dshow", "video={}"), "darwin": ("avfoundation", "{}"), "linux": ("v4l2", "/dev/video{}")}
ALONE = {"protocol_whitelist": "none"}  # a playlist may not name other files or addresses
TICK = Fraction(1, 90_000)  # of the written video's clock, in seconds

type Predict = Callable[[Iterable[NDArray]], Iterator[Detections]]


def annotate(source: Path | str, predict: Predict, drawn: Path, lines: Path) -> Counter[str]:
    """Write a video with boxes, and a line of JSON for each frame. Gives the most of each class in any one frame.

    A `source` that is not a path is a camera, which Ctrl-C ends. Whatever ends the stream, both files are whole.
    """
    name, most, times = source if isinstance(source, Path) else f"camera:{source}", Counter[str](), deque[float]()
    try:
        with _opened(source) as container, ExitStack() as outputs:
            if not container.streams.video:
                raise FrcnnError(f"{name} holds no video.")
            stream = container.streams.video[0]
            stated = stream.average_rate or stream.guessed_rate or Fraction(25)
            rate = Fraction(stated.numerator, stated.denominator)
            total = stream.frames or round((container.duration or 0) / av.time_base * rate)
            frames = _upright(_decoded(container, name), stream, rate, times)
            if (first := next(frames, None)) is None:
                raise FrcnnError(f"{name} has no frame that can be read.")
            write = outputs.enter_context(_writer(drawn, rate, *first.shape[:2]))
            file = outputs.enter_context(lines.open("w", encoding="utf-8", buffering=1))
            with suppress(*[KeyboardInterrupt] * isinstance(source, str)):
                for number, found in enumerate(tracked(predict(chain([first], frames)), total)):
                    write(np.asarray(found.draw()), time := times.popleft())
                    print(json.dumps({"frame": number, "time": round(time, 4), **found.as_record()}), file=file)
                    most |= Counter(found.names)
    except av.FFmpegError as error:
        raise FrcnnError(f"{name} cannot be read or written as video: {error.strerror}") from error
    return most


def _decoded(container: InputContainer, name: object) -> Iterator[av.VideoFrame]:
    """As a player does, this goes on past damage."""
    damaged = 0
    for packet in container.demux(video=0):
        try:
            yield from (frame for frame in packet.decode() if isinstance(frame, av.VideoFrame))
        except av.InvalidDataError:
            damaged += 1
    if damaged:
        say(f"{name} is damaged: {damaged:,} of its frames were left out.")


def _upright(
    frames: Iterable[av.VideoFrame], stream: VideoStream, rate: Fraction, times: deque[float]
) -> Iterator[NDArray]:
    """RGB with square pixels, as a player shows it. Each frame's time since the first is added to `times`."""
    start = None
    for number, frame in enumerate(frames):
        time = float(number / rate) if frame.time is None else frame.time
        start = time if start is None else start
        times.append(time - start)
        width = round(frame.width * (stream.sample_aspect_ratio or 1))
        yield np.rot90(frame.to_ndarray(format="rgb24", width=width), round(frame.rotation / 90))


@contextmanager
def _opened(source: Path | str) -> Iterator[InputContainer]:
    if isinstance(source, Path):  # as an open file, so that no name is taken for a URL
        with source.open("rb") as file, av.open(file, "r", options=ALONE) as container:
            yield container
    else:
        driver, name = CAMERA_DRIVERS[sys.platform]
        with av.open(name.format(source), "r", driver, {"framerate": "30"}) as container:
            yield container


@contextmanager
def _writer(path: Path, rate: Fraction, height: int, width: int) -> Iterator[Callable[[NDArray, float], None]]:
    """H.264, which needs even sides. Each frame is at its own time, since a phone's frame rate varies."""
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", rate.limit_denominator(1001), {"preset": "ultrafast"})
        codec, last = stream.codec_context, -1
        codec.height, codec.width, codec.time_base = height + height % 2, width + width % 2, TICK

        def write(pixels: NDArray, time: float) -> None:
            nonlocal last
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.time_base, frame.pts = TICK, (last := max(last + 1, round(time / TICK)))
            container.mux(stream.encode(frame))

        try:
            yield write
        finally:
            container.mux(stream.encode())
