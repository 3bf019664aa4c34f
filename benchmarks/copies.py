"""How many copies the leak guard knows, and how often it takes other footage for a copy.

    python benchmarks/copies.py STORE --work DIR

It makes copies of 40 genuine videos of the store, whose files must be at hand, and needs `ffmpeg`.
"""

import argparse
import random
import subprocess
from collections import Counter
from pathlib import Path

import dfpipe
from dfpipe.fingerprint import find_copies

LATER = "select=gte(n\\,{}),setpts=PTS-STARTPTS"
KINDS = {  # an FFmpeg filter, and x264's CRF
    "first 6 frames cut": (LATER.format(6), 23),
    "first 22 frames cut": (LATER.format(22), 28),
    "mirrored": ("hflip", 26),
    "half size": ("scale=trunc(iw/4)*2:-2", 28),
    "letterboxed": ("scale=576:-2,pad=576:ih+500:0:200", 30),
    "CRF 38": ("null", 38),
    "20 frames a second": ("fps=20", 23),
    "cut, mirrored, rescaled and letterboxed": (
        LATER.format(11) + ",hflip,scale=480:-2,pad=640:ih+300:50:100",
        28,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    store = dfpipe.open_store(arguments.store)
    videos = [video for video in store.videos() if video.num_clips and not video.perturbation]
    prints, groups = [store.fingerprint(video) for video in videos], [video.group for video in videos]

    originals = random.Random(1).sample([n for n, video in enumerate(videos) if video.label == "real"], 40)
    for kind, (change, crf) in KINDS.items():
        (folder := arguments.work / "copies" / kind).mkdir(parents=True, exist_ok=True)
        for number in originals:
            source = store.listings()[videos[number].dataset].root / videos[number].path
            if not (copy := folder / f"{number}.mp4").exists():
                options = [
                    "-an",
                    "-vf",
                    change,
                    "-pix_fmt",
                    "yuv420p",
                    "-preset",
                    "veryfast",
                    "-crf",
                    str(crf),
                ]
                subprocess.run(["ffmpeg", "-v", "error", "-t", "6", "-i", source, *options, copy], check=True)
    extraction = dfpipe.extract(
        arguments.work / "copies", out=arguments.work / "store.zarr", **vars(store.settings)
    )
    copies, copied = (
        [video for video in extraction.videos if video.num_clips],
        dfpipe.open_store(extraction.store),
    )
    pairs = find_copies([copied.fingerprint(video) for video in copies], prints, groups)
    found = {copy for copy, of in pairs if groups[of] == groups[int(Path(copies[copy].path).stem)]}
    kinds = [str(Path(video.path).parent) for video in copies]
    for kind, total in Counter(kinds).items():
        print(f"{kind}: {sum(kinds[copy] == kind for copy in found)} of {total} known")

    joined = {tuple(sorted([groups[a], groups[b]])) for a, b in find_copies(prints, prints, groups)}
    print(
        f"Of {len(videos)} videos in {len(set(groups))} groups, these groups were taken for the same footage:"
    )
    for first, second in sorted(pair for pair in joined if pair[0] != pair[1]):
        print(" ", first, second)


if __name__ == "__main__":
    main()
