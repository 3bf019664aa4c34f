"""Where `--max-clips` stops a video."""

from dfpipe.records import CLIP_FRAMES, Clip


class ClipLimit:
    """Counts clips that follow one another in time. One face has no more than that, even across cuts."""

    def __init__(self, max_clips: int) -> None:
        self._left, self._free_from = max_clips or -1, 0

    def is_reached_by(self, clip: Clip) -> bool:
        """Takes each clip, in the order in which they end."""
        if clip.start_frame >= self._free_from:
            self._left, self._free_from = self._left - 1, clip.start_frame + CLIP_FRAMES
        return self._left == 0
