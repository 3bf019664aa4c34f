"""Frames to tracks of faces."""
