"""What a run starts from, which makes it one of four kinds: fresh, continued, resumed or only used."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from xlnet_tf import files, outputs
from xlnet_tf.config import SIZES, TrainConfig
from xlnet_tf.config.fields import field_names
from xlnet_tf.conversion.converting import convert
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.named_tasks import NAMED_TASKS
from xlnet_tf.display import Display
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.runs.scoring import baselines
from xlnet_tf.runs.spec import Spec
from xlnet_tf.serving.repository import DESCRIPTION, versions
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.text.vocabulary import train_vocabulary
from xlnet_tf.training.checkpoints import Progress, read_progress
from xlnet_tf.training.devices import Devices
from xlnet_tf.weights import folder, tf1
from xlnet_tf.weights.bert.heads import read_head
from xlnet_tf.weights.bert.reading import BertEncoder
from xlnet_tf.weights.model_dir import MODEL, newest_checkpoint
from xlnet_tf.weights.opening import model_in, open_model
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

Opener = Callable[[str], Source]


@dataclass(frozen=True, kw_only=True)
class Start:
    """What the four kinds of run have in common."""

    trains: ClassVar[bool] = True
    devices: Devices
    open: Opener  # opens another model as the source was opened
    source: Source | None
    teacher: Source | None = None
    baseline: Source | None = None

    @property
    def lineage(self) -> Lineage:
        return self.source.lineage if self.source else Lineage()

    def settings_for(self, task: type[Task]) -> dict[str, Any]:
        """Returns the source's settings, if it is a model for this task."""
        return registry.stored_settings(self.source) if self.source and self.source.task["name"] == task.name else {}

    def beginning_with(self, source: Source | None) -> "Fresh | Continued":
        """Returns the start of a run like this one that takes its first step from these weights."""
        shared: dict[str, Any] = {name: getattr(self, name) for name in field_names(Start)} | {"source": source}
        return Continued(**shared) if source and registry.is_fine_tuned(source) else Fresh(**shared)


@dataclass(frozen=True, kw_only=True)
class Fresh(Start):
    """It trains from a pretrained backbone, or from random weights if it has no source."""


@dataclass(frozen=True, kw_only=True)
class Continued(Start):
    """It trains on from a fine-tuned model, whose settings it inherits."""

    source: Source


@dataclass(frozen=True, kw_only=True)
class Resumed(Start):
    """It goes on from the newest checkpoint in its `model_dir`, with the choices that it began with."""

    source: Source
    progress: Progress
    initial: Source | None = None  # what its step 0 started from, if folds or a baseline need that


@dataclass(frozen=True, kw_only=True)
class Used(Start):
    """It trains nothing. It evaluates, tunes, predicts with or exports its source."""

    trains: ClassVar[bool] = False
    source: Source
    is_own: bool  # whether that is the model in `model_dir`, and not one from elsewhere


def at_step_0(start: Start) -> Start:
    return start.beginning_with(start.initial) if isinstance(start, Resumed) else start


def has_early_split(start: Start) -> bool:
    """A run that began before models knew their texts resumes with its rows as they were then divided."""
    return isinstance(start, Resumed) and start.lineage.has_early_split


def find_start(spec: Spec, devices: Devices, display: Display) -> Start:
    options = spec.model

    def as_xlnet(model: Source | BertEncoder) -> Source:
        return (
            model if isinstance(model, Source) else convert(model, display, devices, xla=spec.settings.given.get("xla"))
        )

    def opened(location: str) -> Source:
        model = spec.models.get(location) or open_model(
            location,
            config_path=options.model_config_path,
            vocabulary_path=options.spiece_model_file,
            head=options.head,
        )
        return as_xlnet(model)

    def fine_tuned(location: str) -> Source:
        """Opens a teacher or a baseline, to which the settings for the start do not apply."""
        model = spec.models.get(location) or open_model(location)
        require(
            isinstance(model, Source) or read_head(model),
            f"{location} is a BERT-family encoder with no head. Fine-tune it first, as `init_checkpoint=`.",
        )
        return as_xlnet(model)

    baseline = _baseline(spec, fine_tuned)
    if not spec.job.do_train:
        source, is_own = _to_use(spec, opened)
        return Used(devices=devices, open=opened, source=source, is_own=is_own, baseline=baseline)
    checkpoint = _checkpoint_to_resume(spec, spec.job.model_dir) if spec.job.model_dir else None
    initial = _initial_again(spec, opened, read_progress(checkpoint)) if checkpoint else _initial(spec, opened)
    teacher = fine_tuned(spec.data.teacher) if spec.data.teacher else None
    if not checkpoint:
        return Start(devices=devices, open=opened, source=None, teacher=teacher, baseline=baseline).beginning_with(
            initial
        )
    source = opened(checkpoint)
    layers = source.config.n_layer
    require(
        options.keep_layers in (None, layers), f"The run in {spec.job.model_dir} began with `keep_layers={layers}`."
    )
    return Resumed(
        devices=devices,
        open=opened,
        source=source,
        teacher=teacher,
        baseline=baseline,
        progress=read_progress(checkpoint),
        initial=initial,
    )


def _baseline(spec: Spec, opened: Opener) -> Source | None:
    location = spec.data.baseline
    if not location or location in (baselines.TF_IDF, baselines.FROZEN, baselines.NONE):
        return None
    is_export = versions(location) or files.gfile.exists(os.path.join(location, DESCRIPTION))
    require(not is_export, f"`baseline=` {location} is an export. Name the `model_dir=` that it was made from.")
    return opened(location)


def _initial(spec: Spec, opened: Opener) -> Source | None:
    options = spec.model
    if options.init_checkpoint:
        source = opened(options.init_checkpoint)
        return source.with_layers(options.keep_layers) if options.keep_layers else source
    require(
        not options.keep_layers, "`keep_layers=` needs an `init_checkpoint=` or a `teacher=` to take the layers from."
    )
    require(
        options.model_size or options.model_config_path or spec.pretrains,
        "Say where to start: `init_checkpoint=` for a pretrained model, or `model_size=` for random weights.",
    )
    return None


def _initial_again(spec: Spec, opened: Opener, progress: Progress) -> Source | None:
    """A checkpoint says all that training needs of its source, which may be gone or changed by now."""
    if spec.data.find_label_errors or spec.data.baseline == baselines.FROZEN:
        return _initial(spec, opened)
    if not (spec.model.init_checkpoint and spec.job.do_eval and progress.start_checksum):
        return None
    try:
        initial = _initial(spec, opened)
    except XLNetError:
        initial = None
    if initial and initial.checksum() == progress.start_checksum:
        return initial
    log.info("The model that this run began from is gone or has changed, so the result is not compared with it.")
    return None


def _to_use(spec: Spec, opened: Opener) -> tuple[Source, bool]:
    """Returns the model of a run that does not train, and whether it is the one in `model_dir`."""
    options = spec.model
    home = spec.job.model_dir
    own = model_in(home) if home and not options.predict_ckpt else None
    location = options.predict_ckpt or own or options.init_checkpoint
    nothing = f"{home} holds no model. " if home else ""
    require(location, f"{nothing}Give a trained `model_dir=` or an `init_checkpoint=`, or pass `do_train=True`.")
    if options.init_checkpoint not in (None, location):
        other = "model_dir" if own else "predict_ckpt"
        log.warning(
            f"`init_checkpoint=` is not used: nothing is trained, and `{other}=` names the model, {location}. "
            f"To use {options.init_checkpoint}, leave out `{other}=`."
        )
    return _with_public_labels(opened(str(location)), spec), bool(own)


def _with_public_labels(source: Source, spec: Spec) -> Source:
    """Another library's model may call a public set's labels something else, in the same order."""
    public = NAMED_TASKS.get(spec.data.task_name or "")
    own = registry.stored_settings(source)["labels"]
    if not (public and own and source.task["name"] == public.task and len(own) == len(public.labels)):
        return source
    if not set(map(label_key, own)).isdisjoint(public.labels):
        return source
    log.info(f"The model's labels {listing(own)} stand for {listing(public.labels)}.")
    return dataclasses.replace(source, task=source.task | {"labels": public.labels})


def _checkpoint_to_resume(spec: Spec, model_dir: str) -> str | None:
    """Returns None if training begins anew. It refuses a folder whose model would be replaced without being resumed."""
    indexes = [f"{prefix}.index" for prefix in tf1.find_prefixes(model_dir)]
    require(
        not indexes,
        f"{model_dir} holds 2019 checkpoints, to judge by {listing(indexes, 2, 200)}. To train on from them, pass "
        "it as `init_checkpoint=`, with a new `model_dir=`. If that file is something else, move it away.",
    )
    if spec.job.overwrite:
        return None
    if not (checkpoint := newest_checkpoint(model_dir)):
        require(
            not folder.is_folder(os.path.join(model_dir, MODEL)),
            f"{model_dir} has a model but no checkpoint to resume from, and training would replace it. "
            "Choose a new `model_dir=`, or pass `overwrite=True`. To train on from that model, pass it as "
            "`init_checkpoint=`.",
        )
        return None

    def is_outside(location: str | None) -> bool:
        return bool(location and not outputs.is_inside(location, model_dir))

    # Resuming ignores the start, so a run from random weights must not pass for a pretrained one.
    first = read_progress(checkpoint).fixed.get("init_checkpoint")
    require(
        not (spec.model.model_size if is_outside(first) else is_outside(spec.model.init_checkpoint)),
        f"The run in {model_dir} began from {first if is_outside(first) else 'random weights'}, and would be resumed. "
        "To start from something else, choose a new `model_dir=`.",
    )
    return checkpoint


def _differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    changed = [f"{name} was {before[name]}, is {now[name]}" for name in now if before.get(name, now[name]) != now[name]]
    return "; ".join(change if len(change) < 200 else change.partition(" was ")[0] + " differ" for change in changed)


def check_resumable(stored: Progress, now: Progress, config: TrainConfig, model_dir: str) -> None:
    """`now` is how this run would describe itself in a checkpoint."""
    changes = _differences(stored.fixed, now.fixed)
    require(
        not changes,
        f"The settings no longer fit the checkpoint in {model_dir}: {changes}. "
        "Put them back to resume, choose a new `model_dir=`, or start afresh with `overwrite=True`.",
    )
    require(
        stored.step <= config.train_steps,
        f"The checkpoint in {model_dir} is at step {stored.step}, past train_steps {config.train_steps}. "
        "Ask for more steps, or choose a new `model_dir=`.",
    )
    changes = _differences(stored.schedule, now.schedule)
    was_finished = stored.step == stored.schedule["train_steps"] == config.train_steps
    require(
        not (changes and (was_finished or 0 < config.patience <= stored.stale)),
        f"The run in {model_dir} is finished, so this would train nothing: {changes}. "
        "To train afresh, pass `overwrite=True` or choose a new `model_dir=`.",
    )
    remark = f" The schedule has changed: {changes}." if changes else ""
    if was_finished:
        remark = " The run has finished, so its weights stay as they are. To train afresh, pass `overwrite=True`."
    log.info(f"Resuming from step {stored.step:,}.{remark}")


def find_tokenizer(
    spec: Spec, start: Start, texts: Callable[[], Iterable[str]] | None = None, **cleaning: bool
) -> Tokenizer | None:
    """Returns the source's tokenizer or the named one. Failing those, one is trained from `texts`."""
    options = spec.model
    cleaning |= {name: x for name, x in spec.settings.given.items() if name in ("uncased", "keep_accents")}
    if start.source:
        return start.source.tokenizer(**cleaning)
    if options.spiece_model_file:
        return Tokenizer(options.spiece_model_file, **cleaning)
    size = options.vocab_size or SIZES[options.model_size or "mini"].vocab_size
    return train_vocabulary(texts(), size, **cleaning) if texts else None
