"""`dfpipe train`: bring the store up to date with the user's files, and then train on it."""

from dataclasses import replace

from dfpipe.detector.runs import Run
from dfpipe.options import TrainOptions
from dfpipe.pipeline.extraction.run import update_for_training
from dfpipe.pipeline.store.reader import open_store


def train(options: TrainOptions) -> Run:
    catalogue = update_for_training(open_store(options.store).path, options.device)
    names = [stored.name if (stored := catalogue.lookup(name)) else name for name in options.dataset]
    from dfpipe.detector.training.train import train_run  # torch loads only once the store has proved usable

    return train_run(replace(options, dataset=names))
