"""Ordinary videos that break pipelines. An equivalent encoding must give the plain one's crops."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.filter import Graph
from av.stream import Disposition
from PIL import Image
from videos import clips_of, crop_error, encode, face_centre, scene, swaying

from dfpipe.pipeline.video import decode
from dfpipe.pipeline.video.shots import read_frames

FRAMES = swaying(64)
CLOSE = 2.5  # levels: what compression and chroma subsampling cost, and half of what a wrong frame does


def assert_like_plain(file, frames=FRAMES, limit=CLOSE):
    clips, outcome = clips_of(file)
    assert (outcome.status, outcome.num_frames) == ("ok", len(frames))
    assert [clip.start_frame for clip in clips] == list(range(0, len(frames) - 31, 32))
    for clip in clips:
        assert crop_error(clip, frames) < limit
        assert np.abs(face_centre(clip) - [96, 72]).max() < 10
    return clips


def filtered(frames, *filters, format="rgb24"):
    graph = Graph()
    height, width = frames[0].shape[:2]
    source = graph.add_buffer(width=width, height=height, format=format, time_base=Fraction(1, 30))
    graph.link_nodes(source, *(graph.add(*it) for it in filters), graph.add("buffersink")).configure()
    for frame in frames:
        graph.vpush(av.VideoFrame.from_ndarray(frame))
        yield graph.vpull()


def video_packets(file):
    with av.open(file) as container:
        return [(p.pos, p.size) for p in container.demux(video=0) if p.size]


def test_a_clip_is_consecutive_frames_of_its_video(tmp_path):
    first, second = assert_like_plain(encode(tmp_path / "plain.mp4", FRAMES))
    assert crop_error(first, FRAMES, start=1) > 2 * CLOSE
    assert (second.start_seconds, second.end_seconds) == pytest.approx((32 / 30, 64 / 30), abs=1e-3)


@pytest.mark.parametrize(
    ("degrees", "mirror"), [(90, False), (180, False), (270, False), (0, True), (90, True)]
)
def test_rotation_and_mirror_tags(tmp_path, degrees, mirror):
    stored = [np.rot90(frame[:, ::-1] if mirror else frame, -degrees // 90).copy() for frame in FRAMES]
    file = encode(
        tmp_path / "phone.mp4",
        stored,
        prepare=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirror),
    )
    assert_like_plain(file)


@pytest.mark.parametrize(
    "encoding",
    [
        {"convert": {"dst_colorspace": "ITU709"}, "tags": {"colorspace": 1}},
        {"convert": {"dst_colorspace": "ITU601"}, "tags": {"colorspace": 6}},
        {"convert": {"dst_color_range": "JPEG"}, "tags": {"color_range": 2}},
        {"pix_fmt": "yuv420p10le"},
        {"pix_fmt": "yuv422p"},
        {"pix_fmt": "yuv444p"},
        {"pix_fmt": "rgb24", "codec": "libx264rgb"},
        {"pix_fmt": "bgr0", "codec": "ffv1", "format": "matroska"},
        {"pix_fmt": "yuvj420p", "codec": "mjpeg", "format": "avi", "options": {"qmax": "2"}},
        {"tags": {"colorspace": 3, "color_trc": 3, "color_primaries": 3}},
        {"tags": {"color_trc": 9}},
    ],
    ids=["709", "601", "full", "10-bit", "422", "444", "rgb", "packed", "mjpeg", "reserved", "log"],
)
def test_colours_match_the_original(tmp_path, encoding):
    clip, _ = assert_like_plain(encode(tmp_path / "video.mp4", FRAMES, **encoding))
    expected = cv2.warpAffine(FRAMES[0], clip.transform, (224, 224))
    assert np.abs((clip.frames[0].astype(float) - expected).mean(axis=(0, 1))).max() < 1


@pytest.mark.parametrize("encoding", [{}, {"codec": "ffv1"}])
def test_gray(tmp_path, encoding):
    gray = [cv2.cvtColor(cv2.cvtColor(f, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB) for f in FRAMES]
    full = {"convert": {"dst_color_range": "JPEG"}, "tags": {"color_range": 2}}
    assert_like_plain(encode(tmp_path / "gray.mkv", gray, pix_fmt="gray", **full, **encoding), gray)


@pytest.mark.parametrize(("transfer", "number"), [("arib-std-b67", 18), ("smpte2084", 16)])
def test_hdr_is_tone_mapped(tmp_path, transfer, number):
    to_hdr = f"out_transfer={transfer}:out_primaries=bt2020:out_color_matrix=bt2020nc:out_range=tv"
    steps = (
        ("setparams", "color_trc=bt709:color_primaries=bt709"),
        ("scale", to_hdr),
        ("format", "yuv420p10le"),
    )
    hdr = list(filtered(FRAMES[:32], *steps))
    tags = {"color_trc": number, "color_primaries": 9, "colorspace": 9}
    [clip] = assert_like_plain(
        encode(tmp_path / "hdr.mp4", hdr, pix_fmt="yuv420p10le", tags=tags), FRAMES[:32], 4
    )
    assert crop_error(clip, [frame.to_ndarray(format="rgb24") for frame in hdr]) > 8  # washed out


@pytest.mark.parametrize("aspect", [Fraction(4, 3), Fraction(3, 4)])
def test_non_square_pixels(tmp_path, aspect):
    stored = [cv2.resize(f, (int(192 / aspect), 144), interpolation=cv2.INTER_CUBIC) for f in FRAMES]
    assert_like_plain(encode(tmp_path / "wide.mp4", stored, tags={"sample_aspect_ratio": aspect}), limit=3.5)


@pytest.mark.parametrize(
    ("size", "encoding"),
    [((131, 107), {"codec": "ffv1"}), ((131, 107), {"pix_fmt": "yuv444p"}), ((854, 108), {})],
)
def test_odd_sizes_leave_no_junk_at_the_border(tmp_path, size, encoding):
    frames = [scene((0, size[0] - 36, 70, 60), size=size)] * 32
    [clip], _ = clips_of(encode(tmp_path / "odd.mkv", frames, **encoding))
    assert crop_error(clip, frames) < CLOSE
    whole = decoded(tmp_path / "odd.mkv")[0].rgb()
    assert np.abs(whole.astype(int) - frames[0])[:, -2:].mean() < CLOSE


def test_interlaced_video_loses_its_combs(tmp_path):
    fields = [scene((0, 96 + 9 * np.sin(time / 3), 72, 60)) for time in range(128)]
    woven = np.array(fields[::2])
    woven[:, 1::2] = np.array(fields[1::2])[:, 1::2]
    options = {"flags": "+ildct+ilme", "x264-params": "tff=1:cpu-independent=1"}
    frames = list(filtered(woven, ("setfield", "tff"), ("format", "yuv444p")))
    clips = assert_like_plain(
        encode(tmp_path / "tv.mp4", frames, pix_fmt="yuv444p", options=options), fields[::2], 4
    )
    assert crop_error(clips[0], woven) > 6


def test_variable_frame_rate_keeps_its_times(tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).choice([20, 33, 40, 66], 63)]).tolist()
    clips = assert_like_plain(encode(tmp_path / "vfr.mp4", FRAMES, milliseconds=times))
    assert clips[1].start_seconds == pytest.approx(times[32] / 1000)


@pytest.mark.parametrize("count", [0, 10, 5000])
def test_a_wrong_frame_count_changes_nothing(tmp_path, count):
    file = encode(tmp_path / "video.avi", FRAMES)
    data = bytearray(file.read_bytes())
    for offset in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        struct.pack_into("<I", data, offset, count)
    file.write_bytes(data)
    assert_like_plain(file)


@pytest.mark.parametrize("name", ["video.avi", "video.h264", "video.ts", "video.flv"])
def test_containers_without_usual_timestamps_keep_display_order(tmp_path, name):
    assert_like_plain(encode(tmp_path / name, FRAMES, options={"bf": "3"}))


@pytest.mark.parametrize("name", ["copy.mp4", "copy.mkv"])
def test_times_in_decoding_order(tmp_path, name):
    source = encode(tmp_path / "video.avi", FRAMES, options={"bf": "3"})
    with av.open(source) as avi, av.open(tmp_path / name, "w") as copy:
        stream = copy.add_stream_from_template(avi.streams.video[0])
        for packet in filter(lambda packet: packet.size, avi.demux(video=0)):
            packet.stream = stream
            copy.mux(packet)
    assert_like_plain(tmp_path / name)


def test_damage_that_the_demuxer_skips_is_damage(tmp_path):
    frames = swaying(160)
    options = {"g": "40", "keyint_min": "40", "crf": "4", "b": "5M", "deadline": "realtime"}
    file = encode(tmp_path / "video.webm", frames, codec="libvpx", options=options)
    data, (position, _) = bytearray(file.read_bytes()), video_packets(file)[60]
    data[position - 3 : position + 9] = bytes(12)
    file.write_bytes(data)
    clips, outcome = clips_of(file)
    assert outcome.status == "partial" and len(clips) >= 2


def test_webm_that_claims_1000_frames_a_second(tmp_path):
    options = {"crf": "4", "b": "5M", "deadline": "realtime"}
    times = [round(index * 1000 / 30) for index in range(64)]
    file = encode(
        tmp_path / "web.webm",
        FRAMES,
        codec="libvpx",
        options=options,
        rate=1000,
        milliseconds=times,
        muxer={"live": "1"},
    )
    assert assert_like_plain(file)[1].start_seconds == pytest.approx(32 / 30, abs=0.01)


def test_a_change_of_size_starts_a_new_shot(tmp_path):
    larger = swaying(40, size=(256, 160))
    parts = [encode(tmp_path / f"{n}.h264", frames) for n, frames in enumerate([FRAMES[:40], larger])]
    (tmp_path / "both.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    clips, _ = clips_of(tmp_path / "both.h264")
    assert [(clip.track, clip.start_frame) for clip in clips] == [(0, 0), (1, 40)]
    assert crop_error(clips[1], larger, start=0) < CLOSE


@pytest.mark.parametrize(
    ("name", "disposition"), [("a.mp4", Disposition.attached_pic), ("a.mov", Disposition(0))]
)
def test_cover_art_is_passed_over(tmp_path, name, disposition):
    def add_cover(container):
        cover = container.add_stream("png", 1)
        cover.width, cover.height, cover.pix_fmt, cover.disposition = 400, 400, "rgb24", disposition

    def write_cover(container, _):
        container.mux(container.streams[0].encode(av.VideoFrame.from_ndarray(scene(size=(400, 400)))))

    assert_like_plain(encode(tmp_path / name, FRAMES, before=add_cover, prepare=write_cover))


def test_an_edit_list_hides_the_trimmed_frames(tmp_path):
    frames = swaying(74)
    times = [round((index - 10) * 1000 / 30) for index in range(74)]
    assert_like_plain(encode(tmp_path / "trimmed.mp4", frames, milliseconds=times), frames[10:])


@pytest.mark.parametrize("name", ["a b 한국어.MP4", "100%d.mp4", "http:x [1].mp4", "concat:a|b.mp4"])
def test_awkward_names_and_binary_tags(tmp_path, name):
    file = encode(tmp_path / "a.mp4", FRAMES[:32], prepare=lambda c, _: c.metadata.update(title="XXXXXX"))
    (tmp_path / name).write_bytes(file.read_bytes().replace(b"XXXXXX", b"\xff\xfe\x80\x81\xc0\xc1"))
    assert_like_plain(tmp_path / name, FRAMES[:32])


def test_a_playlist_posing_as_a_video_opens_no_other_file(tmp_path):
    encode(tmp_path / "other.mp4", FRAMES)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert clips_of(tmp_path / "list.mp4")[1].status == "failed"


@pytest.mark.parametrize("packet", [37, 45, 50, 63, 66, 79])
@pytest.mark.parametrize("where", ["header", "body"])
def test_damage_costs_only_the_clips_that_it_touches(tmp_path, packet, where):
    frames = swaying(160)
    options = {"g": "40", "bf": "3", "sc_threshold": "0"}
    file = encode(tmp_path / "video.mp4", frames, options=options)
    sound = [frame.rgb() for frame in decoded(file)]
    position, size = video_packets(file)[packet]
    data = bytearray(file.read_bytes())
    start = position + (0 if where == "header" else size // 2)
    data[start : position + size] = bytes(position + size - start)
    file.write_bytes(data)
    assert all(np.array_equal(frame.rgb(), sound[frame.index]) for frame in decoded(file))
    clips, outcome = clips_of(file)
    assert (outcome.status, outcome.reason) == ("partial", "the video is damaged")
    assert len(clips) >= 3 and clips[0].start_frame == 0
    assert all(crop_error(clip, frames) < CLOSE for clip in clips)


def decoded(file):
    with decode.open_video(file) as decoder:
        return list(read_frames(decoder))


def test_the_sources_own_repeats_stay(tmp_path):
    padded = [FRAMES[index * 24 // 30] for index in range(64)]
    assert_like_plain(encode(tmp_path / "padded.mp4", padded), padded)


@pytest.mark.parametrize(
    ("name", "muxer", "status", "reason"),
    [
        ("a.mp4", {}, "failed", "not a video, or a download that was cut off"),
        ("a.mp4", {"movflags": "faststart"}, "partial", "the file is cut off"),
        ("a.mkv", {}, "partial", "the file is cut off"),
        ("a.avi", {}, "partial", "the file is cut off"),
    ],
)
def test_cut_off_downloads(tmp_path, name, muxer, status, reason):
    file = encode(tmp_path / name, FRAMES, muxer=muxer)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 4 // 5])
    clips, outcome = clips_of(file)
    assert (outcome.status, outcome.reason) == (status, reason)
    assert all(crop_error(clip, FRAMES) < CLOSE for clip in clips)


def test_files_with_no_clip_say_why(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f"), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*stream.encode(silence), *stream.encode()])
    encode(tmp_path / "brief.mp4", FRAMES[:31])
    encode(tmp_path / "room.mp4", [scene()] * 40)
    encode(tmp_path / "glimpse.mp4", [*FRAMES[:20], *[scene()] * 20])
    encode(tmp_path / "huge.mp4", [np.zeros((4400, 8400, 3), np.uint8)], options={"preset": "ultrafast"})
    outcomes = {file.stem: clips_of(file)[1] for file in tmp_path.iterdir()}
    assert {name: (outcome.status, outcome.reason) for name, outcome in outcomes.items()} == {
        "empty": ("failed", "the file is empty"),
        "page": ("failed", "not a video, or a download that was cut off"),
        "sound": ("failed", "the file has no video stream"),
        "brief": ("too_short", "the video has under 32 frames"),
        "room": ("no_face", "no face found"),
        "glimpse": ("too_short", "no face stays for 32 unbroken frames"),
        "huge": ("failed", "frames are larger than the limit of 8192 x 4352 pixels"),
    }


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
@pytest.mark.parametrize("default", [0, 1], ids=["photo flagged", "video flagged"])
def test_a_motion_photos_larger_stream_is_passed_over(tmp_path, name, default):
    def add_photo(container):
        photo = container.add_stream("mpeg4", 30)
        photo.width, photo.height = 400, 400

    def write_photo(container, _):
        container.streams[default].disposition = Disposition.default
        photo, image = container.streams[0], scene((1, 200, 200, 150), size=(400, 400))
        container.mux([it for _ in range(2) for it in photo.encode(av.VideoFrame.from_ndarray(image))])

    assert_like_plain(
        encode(tmp_path / name, FRAMES[:32], before=add_photo, prepare=write_photo), FRAMES[:32]
    )


X265 = {
    "codec": "libx265",
    "options": {"crf": "8", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
}


@pytest.mark.parametrize(
    ("name", "rate", "encoding"), [("a.h264", 30, {}), ("a.h264", 60, {}), ("a.hevc", 60, X265)]
)
def test_a_bare_stream_has_its_codecs_frame_rate(tmp_path, name, rate, encoding):
    [clip] = assert_like_plain(encode(tmp_path / name, FRAMES[:32], rate=rate, **encoding), FRAMES[:32])
    assert (clip.start_seconds, clip.end_seconds) == pytest.approx((0, 32 / rate), abs=1e-3)


@pytest.mark.parametrize(("name", "restarts"), [("a.ts", False), ("a.ts", True), ("a.m2ts", False)])
def test_joined_pieces_of_mpeg_ts_are_one_video(tmp_path, name, restarts):
    data = b""
    for start in range(0, 64, 22):
        times = [round((3 + index + start * (not restarts)) * 1000 / 30) for index in range(22)]
        data += encode(tmp_path / name, FRAMES[start : start + 22], milliseconds=times).read_bytes()
    (tmp_path / name).write_bytes(data)
    assert assert_like_plain(tmp_path / name)[1].end_seconds == pytest.approx(64 / 30, abs=0.01)


@pytest.mark.parametrize("frame", [39, 40, 50], ids=["before a key frame", "in one", "between"])
def test_a_loss_in_mpeg_ts_is_still_damage(tmp_path, frame):
    options = {"g": "40", "bf": "0", "sc_threshold": "0", "crf": "1"}
    file = encode(tmp_path / "a.ts", FRAMES, options=options)
    data, position = file.read_bytes(), video_packets(file)[frame][0] + 188
    file.write_bytes(data[:position] + data[position + 188 :])
    assert clips_of(file)[1].reason == "the video is damaged"


@pytest.mark.parametrize(("name", "limit"), [("a.gif", 5), ("a.webp", CLOSE), ("a.png", CLOSE)])
def test_animations_are_videos(tmp_path, name, limit):
    first, *later = map(Image.fromarray, FRAMES[:33])
    first.save(tmp_path / name, save_all=True, append_images=later, duration=40, quality=95, method=0)
    [clip] = assert_like_plain(tmp_path / name, FRAMES[:33], limit)
    assert clip.end_seconds == pytest.approx(32 * 0.04)
