"""From a data set's name, a manifest, a CSV or a folder to its videos, labels, splits and groups.

A new data set's layout is one TOML file in `data_manifests/`, and needs no code here.
"""
