"""Where a fake differs from its original, which LTTD trains with."""
