"""The Zarr store of crops and spectra. `docs/store.md` gives its format."""
