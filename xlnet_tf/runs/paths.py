"""All that a run reads and writes, known and checked before it starts."""

import os
import pathlib

from xlnet_tf import files, outputs
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.readers import prose
from xlnet_tf.errors import require
from xlnet_tf.outputs import Output
from xlnet_tf.runs.spec import USES, Spec
from xlnet_tf.serving import deployment
from xlnet_tf.tasks.registry import SUPERVISED
from xlnet_tf.training.history import EVAL_LOG, EVENTS, TRAIN_LOG
from xlnet_tf.weights.model_dir import CHECKPOINTS, MODEL, RESULTS

SETTINGS = "settings.json"
REPORT = "report.html"
MISTAKES = "mistakes.csv"
SCORE_FILES = (RESULTS, REPORT, MISTAKES)
LABEL_ERRORS = "label_errors.csv"
TEACHER_OUTPUTS = "teacher_outputs.safetensors"
CORPUS = "corpus"
EVAL_CORPUS = "eval_corpus"


def results_setting(spec: Spec) -> str:
    """Returns the setting that names the scores' folder. Scores that only come with predictions go with those."""
    job = spec.job
    is_about_the_model = job.model_dir and (job.do_train or job.do_eval)
    return "predict_dir" if job.predict_dir and not is_about_the_model else "model_dir"


def predictions(spec: Spec) -> dict[str, str]:
    """Returns the paths of the prediction files, by what each holds."""
    stem = spec.data.task_name or "custom"
    names = {"labels": f"{stem}.tsv", "logits": f"{stem}.logits.json"}
    if (task := SUPERVISED.get(spec.data.task_type or "")) and task.facts.prediction_files:
        names = {name: name for name in task.facts.prediction_files}
    elif not spec.data.task_name or "predict_format" in spec.settings.given:
        names["table"] = f"predictions.{spec.job.predict_format}"
    return {role: os.path.join(str(spec.job.predict_dir or spec.job.model_dir), name) for role, name in names.items()}


def find_texts(spec: Spec, patterns: str | None) -> list[str]:
    """The text files, without any that this run has itself written among them."""
    own = corpus.own_files(spec.corpus.corpus_dir) if spec.corpus.corpus_dir else []
    if home := spec.job.model_dir:
        own += [os.path.join(home, x) for x in (MODEL, CHECKPOINTS, TRAIN_LOG, EVAL_LOG, RESULTS, SETTINGS, EVENTS)]
        own += [path for name in (CORPUS, EVAL_CORPUS) for path in corpus.own_files(os.path.join(home, name))]
    if spec.job.export_dir:
        own += deployment.own_files(spec.job.export_dir)
    return prose.find_files(patterns, without=own) if patterns else []


def _is_read_with(path: str, folder: str) -> bool:
    """A folder of data is read whole, but for what is hidden."""
    below = pathlib.PurePath(os.path.relpath(os.path.realpath(path), os.path.realpath(folder)))
    return outputs.is_inside(path, folder) and not any(name.startswith(".") for name in below.parts)


def _tables(spec: Spec) -> list[str]:
    tables = [spec.settings[f"{use}_file"] for use in USES] + [*spec.inputs.values(), *spec.more_training_files]
    inputs = [table for table in tables if isinstance(table, str)]
    for folder in filter(files.gfile.isdir, inputs):
        for setting in ("model_dir", "predict_dir", "export_dir"):
            require(
                not (spec.settings[setting] and _is_read_with(spec.settings[setting], folder)),
                f"`{setting}=` is inside {folder}, so its files would be read as data. Choose a folder outside it.",
            )
    return inputs


def _inputs(spec: Spec) -> list[str]:
    job = spec.job
    model = spec.model
    inputs = _tables(spec) + find_texts(spec, spec.corpus.input_glob) + find_texts(spec, spec.corpus.eval_glob)
    if spec.corpus.corpus_dir and not (job.do_train and spec.corpus.input_glob):
        inputs.append(spec.corpus.corpus_dir)
    if spec.data.teacher and job.do_train:
        inputs += [spec.data.teacher, os.path.join(spec.data.teacher, MODEL)]
    if spec.data.baseline and job.overwrite:
        inputs += [spec.data.baseline, os.path.join(spec.data.baseline, MODEL)]
    if job.overwrite:  # otherwise a start inside `model_dir` is only what the run resumes from
        inputs += filter(None, (model.init_checkpoint, model.model_config_path, model.spiece_model_file))
        require(
            not (job.model_dir and model.init_checkpoint and outputs.is_same(job.model_dir, model.init_checkpoint)),
            f"`overwrite=True` would remove the model that the run starts from, {model.init_checkpoint}. "
            "Choose another `model_dir=`.",
        )
    return inputs


def _outputs(spec: Spec) -> list[Output]:
    job = spec.job
    written = []
    if job.do_train and (home := job.model_dir):
        written.append(Output("model_dir", home, "folder"))
        written += [Output("model_dir", os.path.join(home, name), "replaced folder") for name in (MODEL, CHECKPOINTS)]
        written += [Output("model_dir", os.path.join(home, name), "file") for name in (TRAIN_LOG, EVAL_LOG, SETTINGS)]
    if home := job.export_dir:
        written += [Output("export_dir", home, "folder"), Output("export_dir", deployment.card_path(home), "file")]
    if job.do_predict:
        setting = "predict_dir" if job.predict_dir else "model_dir"
        written += [Output(setting, path, "file") for path in predictions(spec).values()]
    if job.do_train and spec.corpus.input_glob and (home := spec.corpus.corpus_dir):
        corpus.check_destination(home, spec.model.spiece_model_file, "corpus_dir")
        written.append(Output("corpus_dir", home, "folder"))
    return written


def check(spec: Spec) -> None:
    job = spec.job
    setting = results_setting(spec)
    names = [*SCORE_FILES] if job.do_train or job.do_eval else [RESULTS] * job.do_predict
    if spec.data.find_label_errors or job.overwrite:
        names.append(LABEL_ERRORS)
    home = spec.settings[setting]
    results = [Output(setting, os.path.join(home, name), "file") for name in names] if home else []
    outputs.check(_outputs(spec), _inputs(spec), optional=results)
