"""Test videos in a store to the papers' tables."""
