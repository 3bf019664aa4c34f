"""From a store to batches: which videos train, how they are sampled, and how they are augmented."""
