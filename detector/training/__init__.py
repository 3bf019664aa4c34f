"""One trainer for every model. It reads a store and writes a run."""
