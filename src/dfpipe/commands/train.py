"""`dfpipe train`: bring the store up to date with the user's files, and then train on it."""

from dataclasses import replace

from dfpipe.detector.models import resolve_model
from dfpipe.detector.runs import Run, open_run
from dfpipe.options import TrainOptions
from dfpipe.pipeline.extraction.run import update_for_training
from dfpipe.pipeline.store.reader import open_store


def train(options: TrainOptions) -> Run:
    store = open_store(options.store).path
    catalogue = update_for_training(store, options.device, stills=_reads_stills(options))
    names = [stored.name if (stored := catalogue.lookup(name)) else name for name in options.dataset]
    from dfpipe.detector.training.train import train_run  # so that a missing store is told before torch loads

    return train_run(replace(options, dataset=names))


def _reads_stills(options: TrainOptions) -> bool:
    """Whether the model does. The default model is chosen to suit the store as it is, and asks for none."""
    if options.model:
        return "stills" in resolve_model(options.model)[1].inputs
    return "stills" in open_run(options.init).inputs if options.init else False
