"""Opening the model that a run starts from. A BERT-family encoder is converted once, and kept in the user's cache."""

import dataclasses
import logging
import os

from xlnet_tf import files
from xlnet_tf.config import TextOptions
from xlnet_tf.config.jobs import ConversionOptions
from xlnet_tf.config.model import provenance
from xlnet_tf.conversion import adapting, cache
from xlnet_tf.display import Display
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.tasks import registry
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


def _cached(encoder: BertEncoder, display: Display, xla: bool | None) -> Source:
    home = cache.home()
    key = f"recipe-{adapting.RECIPE_VERSION}-{encoder.checksum[:32]}"
    path = os.path.join(home, key)
    if source := _stored(path):  # with no lock, so that a cache may be read-only
        return source
    require(
        cache.is_writable(),
        f"{home} cannot be written, so {encoder.origin} cannot be kept there. Set XDG_CACHE_HOME to another folder.",
    )
    with cache.locked(path, encoder.origin, display):
        if source := _stored(path):
            return source
        files.remove_partial(home, key)
        display.say(
            f"{encoder.origin} is a BERT-family encoder. Converting it to an XLNet, which takes some minutes on a CPU. "
            f"This is done once, without your data, and kept in {path}."
        )
        _store(adapting.adapt(encoder, ConversionOptions(), TextOptions(), display, xla), path)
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
    xla: bool | None = None,
) -> Source:
    """With `options` that are not the defaults, the result is not cached."""
    if options and options != ConversionOptions():
        display.say(f"Converting {encoder.origin} to an XLNet, which takes some minutes on a CPU.")
        source = adapting.adapt(encoder, options, text or TextOptions(), display, xla)
    elif devices and not devices.is_chief:
        display.say(f"Waiting for the chief to convert {encoder.origin}.")
        source = adapting.placeholder(encoder)
    else:
        source = _cached(encoder, display, xla)
    if devices and devices.workers > 1:
        source = _from_chief(source, devices)
    # The same weights may have been converted under another name, with another card or pooling.
    source = dataclasses.replace(
        source, origin=encoder.origin, config=dataclasses.replace(source.config, **provenance(encoder.config))
    )
    if registry.is_fine_tuned(source):
        return source
    if heads := encoder.other_parts():
        log.info(f"Only the encoder of {encoder.origin} is converted, without its head ({listing(heads)}).")
    return dataclasses.replace(source, task=source.task | vars(encoder.pooling))
