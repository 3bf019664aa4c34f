"""Generated videos: portraits placed on a plain background, encoded in any way that FFmpeg offers."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.synthetic import portraits
from dfpipe.records import Settings, Still

SIZE = (192, 144)


@cache
def _head(person, width):
    portrait = portraits()[person]
    zoom = width / portrait.face_width
    image = cv2.resize(portrait.image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    side = round(1.5 * width)
    return cv2.getRectSubPix(image, (side, side), np.multiply(portrait.centre, zoom).tolist())


def scene(*faces, size=SIZE, background=(70, 110, 150)):
    """Each face is (person, x, y, width). Later ones are in front."""
    image = np.full((size[1], size[0], 3), background, np.uint8)
    for person, x, y, width in faces:
        head = _head(person, round(width))
        move = np.array([[1, 0, x - len(head) / 2], [0, 1, y - len(head) / 2]])
        cv2.warpAffine(head, move, size, image, borderMode=cv2.BORDER_TRANSPARENT)
    return image


def swaying(num_frames, *, person=0, phase=0.0, **options):
    """No two frames are alike."""
    times = np.arange(num_frames)
    places = zip(96 + 5 * np.sin(times / 4 + phase), 72 + 4 * np.cos(times / 5.3 + phase), strict=True)
    return [scene((person, x, y, 60), **options) for x, y in places]


def encode(file, frames, *, codec="libx264", pix_fmt="yuv420p", options=None, **extra):
    """`frames` are RGB arrays or VideoFrames. `prepare(container, stream)` runs before the first one."""
    file.parent.mkdir(parents=True, exist_ok=True)
    frames = [av.VideoFrame.from_ndarray(f) if isinstance(f, np.ndarray) else f for f in frames]
    rate, times = extra.get("rate", 30), extra.get("milliseconds")
    if codec.startswith("libx264"):
        options = {"crf": "8", "preset": "veryfast", "x264-params": "cpu-independent=1"} | (options or {})
    with av.open(f"file:{file}", "w", extra.get("format"), container_options=extra.get("muxer")) as container:
        if "before" in extra:
            extra["before"](container)
        stream = container.add_stream(codec, rate, options=options)
        stream.width, stream.height, stream.pix_fmt = frames[0].width, frames[0].height, pix_fmt
        stream.thread_count = 1
        if times is not None:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for name, value in extra.get("tags", {}).items():
            setattr(stream.codec_context, name, value)
        if "prepare" in extra:
            extra["prepare"](container, stream)
        for index, frame in enumerate(frames):
            frame = frame.reformat(format=pix_fmt, threads=1, **extra.get("convert", {}))
            frame.pts = index if times is None else times[index]
            frame.time_base = stream.codec_context.time_base or Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def clips_of(file, *, faces="cascade", crop="aligned", **options):
    stream = ClipStream(file, Settings(faces=faces, crop=crop), **options)
    return list(stream), stream.outcome


def items_of(file, *, faces="cascade", **options):
    stream = ClipStream(file, Settings(faces=faces), spectra=False, **options)
    return list(stream.items()), stream


def stills_of(file, **options):
    items, stream = items_of(file, **options)
    return [item for item in items if isinstance(item, Still)], stream.outcome


def crop_error(clip, frames, start=None):
    """The worst frame's mean difference from the source frames, warped the plain way."""
    start = clip.start_frame if start is None else start
    expected = [cv2.warpAffine(frame, clip.transform, (224, 224)) for frame in frames[start : start + 32]]
    return np.abs(clip.frames.astype(np.int16) - expected).mean(axis=(1, 2, 3)).max()


def face_centre(clip):
    """In the frame."""
    return cv2.invertAffineTransform(clip.transform) @ [112, 112, 1]


def make_folder(folder, num_pairs=2, num_frames=32):
    """`real/` and `fake/`, each video with its own content."""
    for number in range(num_pairs):
        for offset, label in enumerate(["real", "fake"]):
            frames = swaying(num_frames, person=offset, phase=number)
            encode(folder / label / f"{label[0] * (number + 1)}.mp4", frames)
    return folder
