"""The pixel-wise temporal spectrum, on a CPU or a GPU."""
