"""A video file to upright frames, with each break in their continuity marked."""
