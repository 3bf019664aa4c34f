"""`dfpipe train`: bring the store up to date with the user's files, and then train on it."""

from dataclasses import replace

from dfpipe.detector.models import TIMM_PREFIX, is_custom, model_class
from dfpipe.detector.runs import Run, open_run
from dfpipe.options import TrainOptions
from dfpipe.pipeline.extraction.run import update_for_training
from dfpipe.pipeline.store.reader import open_store


def train(options: TrainOptions) -> Run:
    store = open_store(options.store).path
    catalogue = update_for_training(store, options.device, stills=_reads_stills(options))
    names = [stored.name if (stored := catalogue.lookup(name)) else name for name in options.dataset]
    from dfpipe.detector.training.train import train_run  # torch loads only once the store has proved usable

    return train_run(replace(options, dataset=names))


def _reads_stills(options: TrainOptions) -> bool:
    """Whether the model does. The default model is chosen to suit the store as it is, and asks for none."""
    model = options.model
    if model is None:
        return "stills" in open_run(options.init).inputs if options.init else False
    if isinstance(model, str) and not is_custom(model):
        return "stills" in model_class(model if model.startswith(TIMM_PREFIX) else model.lower()).inputs
    from dfpipe.detector.models.custom import custom_class

    return "stills" in custom_class(model).inputs
