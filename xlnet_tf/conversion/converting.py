"""Opening the model that a run starts from. A BERT-family encoder is converted once, and kept in the user's cache."""

import contextlib
import dataclasses
import logging
import os

import filelock

from xlnet_tf import files
from xlnet_tf.config import TextOptions
from xlnet_tf.config.jobs import ConversionOptions
from xlnet_tf.config.model import provenance
from xlnet_tf.conversion import adapting
from xlnet_tf.display import Display
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.training import cluster
from xlnet_tf.training.devices import Devices
from xlnet_tf.weights import folder
from xlnet_tf.weights.bert.reading import BertEncoder
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)


def _stored(path: str) -> Source | None:
    """None if it is not there, or has been damaged."""
    try:
        return folder.open_folder(path)
    except XLNetError:
        return None


def _store(source: Source, path: str) -> None:
    weights = {name: read() for name, read in source.tensors.items()}
    contents = folder.Contents(
        source.config, source.tokenizer(), source.task, source.lineage, source.judgement, weights
    )
    with files.publishing(path) as staged:
        folder.write_folder(staged, contents)
        folder.write_card(staged, source.config, source.task["name"])


def _acquired(path: str, origin: str, display: Display) -> filelock.AcquireReturnProxy:
    """The system lets go of the lock however the process ends."""
    lock = filelock.FileLock(f"{path}.lock")
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        display.say(f"Another process is converting {origin}. Waiting for it.")
        return lock.acquire()


def _cached(encoder: BertEncoder, display: Display) -> Source:
    home = os.path.join(files.cache_folder(), "converted")
    key = f"recipe-{adapting.RECIPE_VERSION}-{encoder.checksum()[:32]}"
    path = os.path.join(home, key)
    if source := _stored(path):  # with no lock, so that a cache may be read-only
        return source
    with contextlib.suppress(OSError):
        os.makedirs(home, exist_ok=True)
    require(
        os.access(home, os.W_OK),
        f"{home} cannot be written, so {encoder.origin} cannot be kept there. Set XDG_CACHE_HOME to another folder.",
    )
    with _acquired(path, encoder.origin, display):
        if source := _stored(path):
            return source
        files.remove_partial(home, key)
        display.say(
            f"{encoder.origin} is a BERT-family encoder. Converting it to an XLNet, which takes some minutes on a CPU. "
            f"This is done once, without your data, and kept in {path}."
        )
        _store(adapting.adapt(encoder, ConversionOptions(), TextOptions(), display), path)
    return folder.open_folder(path)


def _from_chief(source: Source, devices: Devices) -> Source:
    """Workers may have caches of their own, and two conversions need not agree to the last bit."""
    names = sorted(source.tensors)
    values = cluster.broadcast([source.tensors[name]() for name in names], devices.worker, devices.workers)
    return dataclasses.replace(source, tensors={name: x.view for name, x in zip(names, values, strict=True)})


def convert(
    encoder: BertEncoder,
    display: Display,
    devices: Devices | None = None,
    options: ConversionOptions | None = None,
    text: TextOptions | None = None,
) -> Source:
    """With `options` that are not the defaults, the cache is neither read nor written."""
    if options and options != ConversionOptions():
        display.say(f"Converting {encoder.origin} to an XLNet, which takes some minutes on a CPU.")
        source = adapting.adapt(encoder, options, text or TextOptions(), display)
    elif devices and not devices.is_chief:
        display.say(f"Waiting for the chief to convert {encoder.origin}.")
        source = adapting.placeholder(encoder)
    else:
        source = _cached(encoder, display)
    if devices and devices.workers > 1:
        source = _from_chief(source, devices)
    if heads := [name for name in encoder.heads() if name != "pooler"]:
        log.info(f"Only the encoder of {encoder.origin} is converted, without its head ({listing(heads)}).")
    # The same weights may have been converted under another name, with another card or pooling.
    config = dataclasses.replace(source.config, **provenance(encoder.config))
    return dataclasses.replace(source, origin=encoder.origin, config=config, task=source.task | vars(encoder.pooling))
