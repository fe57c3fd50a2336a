"""The samples that a trained model is applied to. They need no labels, and no training split."""

from dataclasses import dataclass
from typing import Literal

from mdl_tools.errors import InputError, require, require_choice
from spectrum_core.checkpoint import Checkpoint
from spectrum_core.data.dataset import Split
from spectrum_core.data.sources import Data, as_dataset, as_in_training, reload_data

SplitName = Literal["train", "test"]


@dataclass(frozen=True)
class Selection:
    samples: Split
    is_training_split: bool  # whether they are the run's own, in the order in which `measure` takes them
    training: Split | None  # the run's training split, where it was asked for and found
    notes: tuple[str, ...]


def select(
    checkpoint: Checkpoint,
    data: Data,
    split: SplitName | None = None,
    *,
    with_training: bool = False,
    training_data: Data | None = None,
) -> Selection:
    """One split of `data`. The run's own data is divided as it was in training, and other data never is.

    Arguments:
        split: By default the test split, or all samples where the data has none.
        with_training: Whether to look for the run's training split: in `data`, or else in `training_data`.
        training_data: By default, where the checkpoint says that it was.
    """
    require_choice("split", split or "test", ("train", "test"))
    shapes = checkpoint.data["shapes"]
    given = as_dataset(data, for_training=False, trained=checkpoint)
    given.require_shapes(shapes)
    own, notes = as_in_training(checkpoint, given), list(given.notes)
    if own and split:
        samples, notes = own.train if split == "train" else own.held_out, list(own.notes)
    else:
        samples = given.train if split == "train" or given.test is None else given.test
        if split and given.test is None:
            notes.append(f"The data has only one split, so all {len(samples):,} samples are taken.")
    is_training_split = own is not None and samples is own.train
    if is_training_split and checkpoint.config["train_size"]:
        notes.append(f"These are the {len(samples):,} samples that --train-size chose.")
    if not checkpoint.finished:
        notes.append(f"Training is unfinished, at step {checkpoint.step}; --resume goes on with it.")

    training = own.train if own else None
    if with_training and training is None:
        training = _training_split(checkpoint, training_data)
        if training is None:
            notes.append(
                f"`pattern` is left out: it numbers the patterns of the training data ({checkpoint.data['source']}), "
                "which was not found unchanged. Say where it is with --training-data."
            )
    training = training if with_training else None
    return Selection(samples, is_training_split, training, tuple(notes))


def _training_split(checkpoint: Checkpoint, stated: Data | None) -> Split | None:
    """Data that the user states must be right. That which the checkpoint remembers may be gone."""
    try:
        train = reload_data(checkpoint, stated).train
        require(train.fingerprint() == checkpoint.data["fingerprint"], "the model was not trained on --training-data")
    except InputError:
        if stated is not None:
            raise
        return None
    return train
