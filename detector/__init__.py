"""A store to models and reports: data, networks, training, metrics, report and scan."""
