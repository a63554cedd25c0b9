"""Fetching a model's files from the Hugging Face hub, and saying why that failed."""

import errno
import logging
import os
import re

from xlnet_tf.errors import XLNetError

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR)
_WITHOUT_OWNER = r"(xlnet|bert|distilbert|xlm-roberta|roberta|albert|t5)-[\w-]+|gpt2"


def is_name(location: str) -> bool:
    """`owner/name`, unless it looks more like a mistyped local path."""
    owner = location.partition("/")[0]
    named = re.fullmatch(rf"\w[\w.-]*/\w[\w.-]*|{_WITHOUT_OWNER}", location, re.ASCII)
    local = os.path.exists(owner) and not location.startswith("xlnet/xlnet-")  # a 2019 clone is called xlnet
    return bool(named) and not local and not re.search(r"\.(zip|ckpt(-\d+)?)$", location)


def _status(error: BaseException) -> int | None:
    """The hub's HTTP status, if it answered. The client wraps some answers in an error about its cache."""
    responses = (getattr(x, "response", None) for x in (error, error.__cause__))
    in_words = re.search(r"HTTP status \w+ error \((\d+)", str(error))  # from the client's native downloader
    return next((x.status_code for x in responses if x is not None), int(in_words[1]) if in_words else None)


def _cause(error: Exception) -> str:
    import huggingface_hub

    status = _status(error)
    # By its words, since the client's native downloader gives no errno.
    if fault := next((words for words in map(os.strerror, _DISK_FAULTS) if words in str(error)), None):
        home = huggingface_hub.constants.HF_HUB_CACHE
        return f"it cannot be stored in {home}: {fault}. Mend that, or set HF_HOME to another folder."
    if isinstance(error, huggingface_hub.errors.GatedRepoError):
        return "it is gated on the Hugging Face hub. Accept its terms there, and set HF_TOKEN."
    if isinstance(error, huggingface_hub.errors.RemoteEntryNotFoundError):
        return f"it has no {CONFIG} on the Hugging Face hub."
    if status in (401, 404):
        return "the Hugging Face hub has no such model. Check the name; for a private or gated model, set HF_TOKEN."
    if status == 429:
        return "the Hugging Face hub limits the rate of your requests (HTTP 429). Wait a few minutes, or set HF_TOKEN."
    if status and status >= 500:
        return f"the Hugging Face hub has a fault of its own (HTTP {status}). Try again later."
    elsewhere = "download the model's files elsewhere and name their folder"
    if status and status >= 400:
        return f"the Hugging Face hub, or a proxy, refuses it (HTTP {status}). Check HF_TOKEN, or {elsewhere}."
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        return f"it is not in the hub's cache, and HF_HUB_OFFLINE is set. Unset that, or {elsewhere}."
    kind = type(error.__cause__ or error).__name__
    return f"the Hugging Face hub cannot be reached ({kind}). Check the connection, or {elsewhere}."


def _is_absent(name: str, filename: str, error: Exception) -> bool:
    """Whether the model goes on without this file. A failure to ask for it is not its absence."""
    import huggingface_hub

    if filename == CONFIG:
        return False
    status = _status(error)
    cached = huggingface_hub.try_to_load_from_cache(name, filename)
    if status == 404 or cached is huggingface_hub._CACHED_NO_EXIST:
        return True
    is_offline = status is None and isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError)
    if is_offline and any(isinstance(huggingface_hub.try_to_load_from_cache(name, x), str) for x in WEIGHT_FILES):
        log.warning(f"The hub cannot be asked whether {name} has a {filename}, so the cached copy is used without.")
        return True
    return False


def fetch(name: str, *choices: str) -> str | None:
    """Puts the first of these files that the model has into the hub's cache, and returns its path."""
    import huggingface_hub  # slow to import

    for filename in choices:
        try:
            return huggingface_hub.hf_hub_download(name, filename)
        except Exception as error:  # the client lets its HTTP library's exceptions through
            if not _is_absent(name, filename, error):
                raise XLNetError(f"{name} is no local path, and {_cause(error)}") from None
    return None


def fetch_config(name: str) -> str:
    """Returns the folder into which the model's other files will be fetched too."""
    return os.path.dirname(str(fetch(name, CONFIG)))


def fetch_weights(name: str) -> str:
    path = fetch(name, *WEIGHT_FILES)
    if path is None:
        raise XLNetError(f"{name} on the Hugging Face hub has neither {' nor '.join(WEIGHT_FILES)}.")
    return path
