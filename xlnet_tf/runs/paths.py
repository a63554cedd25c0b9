"""All that a job reads and writes, known and checked before it starts."""

import os
import pathlib

from xlnet_tf import files, outputs
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.readers import prose
from xlnet_tf.errors import require
from xlnet_tf.outputs import Output
from xlnet_tf.runs import predictions
from xlnet_tf.runs.spec import FineTuneSpec, PretrainSpec, Spec
from xlnet_tf.serving import deployment
from xlnet_tf.training.history import EVAL_LOG, EVENTS, TRAIN_LOG
from xlnet_tf.weights.model_dir import CHECKPOINTS, CORPUS, EVAL_CORPUS, LABEL_ERRORS, MISTAKES, MODEL, REPORT, RESULTS
from xlnet_tf.weights.opening import model_in


def _of_training(spec: Spec) -> list[Output]:
    if not (spec.job.do_train and (home := spec.job.model_dir)):
        return []
    replaced = [Output("model_dir", os.path.join(home, name), "replaced folder") for name in (MODEL, CHECKPOINTS)]
    logs = [Output("model_dir", os.path.join(home, name), "file") for name in (TRAIN_LOG, EVAL_LOG)]
    return [Output("model_dir", home, "folder"), *replaced, *logs]


def _of_results(spec: Spec) -> list[Output]:
    setting = "model_dir" if spec.job.model_dir else "predict_dir"
    if not (home := getattr(spec.job, setting)):
        return []
    names = [RESULTS, REPORT]
    if isinstance(spec, FineTuneSpec) and spec.job.do_eval:
        names.append(MISTAKES)
    if isinstance(spec, FineTuneSpec) and spec.data.find_label_errors:
        names.append(LABEL_ERRORS)
    return [Output(setting, os.path.join(home, name), "file") for name in names]


def _of_export(spec: Spec) -> list[Output]:
    if not (home := spec.job.export_dir):
        return []
    return [Output("export_dir", home, "folder"), Output("export_dir", deployment.card_path(home), "file")]


def _check(spec: Spec, more: list[Output], data: list[str]) -> None:
    job, model = spec.job, spec.model
    inputs = list(data)
    if job.overwrite:  # otherwise a start inside `model_dir` is only what the run resumes from
        inputs += filter(None, (model.init_checkpoint, model.model_config_path, model.spiece_model_file))
        require(
            not (job.model_dir and model.init_checkpoint and outputs.is_same(job.model_dir, model.init_checkpoint)),
            f"`overwrite=True` would remove the model that the run starts from, {model.init_checkpoint}. "
            "Choose another `model_dir=`.",
        )
    results = _of_results(spec) if job.do_train or job.do_eval or job.do_predict else []
    outputs.check([*_of_training(spec), *_of_export(spec), *more], inputs, optional=results)


def _is_read_with(path: str, folder: str) -> bool:
    """A folder of data is read whole, but for what is hidden."""
    below = pathlib.PurePath(os.path.relpath(os.path.realpath(path), os.path.realpath(folder)))
    return outputs.is_inside(path, folder) and not any(name.startswith(".") for name in below.parts)


def check_fine_tuning(spec: FineTuneSpec) -> None:
    job, written = spec.job, []
    data = [source for source in spec.inputs.values() if isinstance(source, str)]
    data_and_teacher = list(data)
    if spec.data.teacher and job.do_train:
        data_and_teacher.append(model_in(spec.data.teacher) or spec.data.teacher)
    if job.do_predict:
        setting = "predict_dir" if job.predict_dir else "model_dir"
        written = [Output(setting, path, "file") for path in predictions.paths(spec).values()]
    for folder in filter(files.gfile.isdir, data):
        for setting in ("model_dir", "predict_dir", "export_dir"):
            path = getattr(job, setting)
            require(
                not (path and _is_read_with(path, folder)),
                f"`{setting}=` is inside {folder}, so its files would be read as data. Choose a folder outside it.",
            )
    _check(spec, written, data_and_teacher)


def find_texts(spec: PretrainSpec, patterns: str | None) -> list[str]:
    """The text files, without any that this job has itself written among them."""
    own = corpus.own_files(spec.corpus.corpus_dir) if spec.corpus.corpus_dir else []
    if home := spec.job.model_dir:
        names = (MODEL, CHECKPOINTS, TRAIN_LOG, EVAL_LOG, RESULTS, EVENTS)
        own += [os.path.join(home, name) for name in names]
        own += [path for name in (CORPUS, EVAL_CORPUS) for path in corpus.own_files(os.path.join(home, name))]
    if spec.job.export_dir:
        own += deployment.own_files(spec.job.export_dir)
    return prose.find_files(patterns, without=own) if patterns else []


def check_pretraining(spec: PretrainSpec, texts: list[str]) -> None:
    written = []
    if spec.job.do_train and spec.corpus.input_glob and (folder := spec.corpus.corpus_dir):
        written = [Output("corpus_dir", folder, "folder")]
        corpus.check_destination(folder, spec.model.spiece_model_file, "corpus_dir")
    elif spec.corpus.corpus_dir:
        texts = [*texts, spec.corpus.corpus_dir]
    _check(spec, written, texts)
