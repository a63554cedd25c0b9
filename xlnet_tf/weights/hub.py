"""Fetching a model's files from the Hugging Face hub, and saying why that failed."""

import contextlib
import errno
import logging
import os
import re
from pathlib import Path

from xlnet_tf.errors import XLNetError, require

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR)
_WITHOUT_OWNER = r"(xlnet|bert|distilbert|xlm-roberta|roberta|albert|t5)-[\w-]+|gpt2"


def is_name(location: str) -> bool:
    """`owner/name` or `owner/name@revision`, unless it looks more like a mistyped local path."""
    location, at, revision = location.partition("@")
    if at and not re.fullmatch(r"\w[\w-]*([./]\w[\w-]*)*", revision, re.ASCII):
        return False
    owner = location.partition("/")[0]
    named = re.fullmatch(rf"\w[\w.-]*/\w[\w.-]*|{_WITHOUT_OWNER}", location, re.ASCII)
    local = os.path.exists(owner) and not location.startswith("xlnet/xlnet-")  # a 2019 clone is called xlnet
    return bool(named) and not local and not re.search(r"\.(zip|ckpt(-\d+)?)$", location)


def _status(error: BaseException) -> int | None:
    """The hub's HTTP status, if it answered. The client wraps some answers in an error about its cache."""
    responses = (getattr(x, "response", None) for x in (error, error.__cause__))
    in_words = re.search(r"HTTP status \w+ error \((\d+)", str(error))  # from the client's native downloader
    return next((x.status_code for x in responses if x is not None), int(in_words[1]) if in_words else None)


def _cause(error: Exception, location: str) -> str:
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
    if status == 404 and "@" in location:
        return "the Hugging Face hub has no such model at that revision. Give a tag, a branch or a commit after the @."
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


class Repository:
    """One revision of a model on the hub. All its files come from the commit that its config.json came from.

    The hub is asked which commit that is. It is asked no more if the cache has all the rest.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.name, _, revision = location.partition("@")
        self.folder = os.path.dirname(self._download(CONFIG, revision or None))  # where its other files go too
        self.commit = os.path.basename(self.folder)
        self.unknown: list[str] = []  # files that the cache lacks, and that the hub could not be asked about

    def _download(self, filename: str, revision: str | None) -> str:
        import huggingface_hub  # slow to import

        try:
            return huggingface_hub.hf_hub_download(self.name, filename, revision=revision)
        except Exception as error:  # the client lets its HTTP library's exceptions through
            if _status(error) == 404 and filename != CONFIG:
                raise FileNotFoundError from None
            raise XLNetError(f"{self.location} is no local path, and {_cause(error, self.location)}") from None

    def _is_out_of_reach(self, filename: str) -> bool:
        """Asks once, where a download would try again for a long time."""
        import huggingface_hub

        try:
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(self.name, filename, revision=self.commit))
        except Exception as error:
            return _status(error) is None
        return False

    def _note_absence(self, filename: str) -> None:
        """As the client does itself for the hub's own answer, but not for a mirror's."""
        marker = Path(self.folder).parents[1] / ".no_exist" / self.commit / filename
        with contextlib.suppress(OSError):  # the cache may be read-only
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()

    def fetch(self, *choices: str) -> str | None:
        """Puts the first of these files that the model has into `folder`, and returns its path."""
        import huggingface_hub

        has_weights = any(os.path.exists(os.path.join(self.folder, name)) for name in WEIGHT_FILES)
        for filename in choices:
            cached = huggingface_hub.try_to_load_from_cache(self.name, filename, revision=self.commit)
            if isinstance(cached, str):
                return cached
            if cached is huggingface_hub._CACHED_NO_EXIST:
                continue
            if has_weights and (self.unknown or self._is_out_of_reach(filename)):
                log.info(f"The hub cannot be asked whether {self.name} has a {filename}, and the cache has none.")
                self.unknown.append(filename)
                continue
            try:
                return self._download(filename, self.commit)
            except FileNotFoundError:
                self._note_absence(filename)
        return None

    def fetch_weights(self) -> None:
        found = self.fetch(*WEIGHT_FILES)
        require(found, f"{self.location} on the Hugging Face hub has neither {' nor '.join(WEIGHT_FILES)}.")
