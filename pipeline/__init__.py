"""Videos to a store: catalogue, decoding, faces, tracks, crops, spectra and the Dask run."""
