"""A store to models and reports: data, networks, training, metrics, report and scan."""

import os

# torch's idle threads spin for milliseconds. Beside the clip reader or any other busy process that makes a
# step 5 to 15 times as slow. OpenMP reads this once, as torch loads, so it cannot wait for a function.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
# Hugging Face's client would otherwise tell the hub what software it runs under. It reads this as it loads.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
