"""A fine-tuned encoder's head, and the weights with which our own head gives its answers.

- A tagger's linear layer, and a classifier's tanh layer with its linear one, are ours too.
- DistilBERT and ELECTRA have another activation in place of that tanh. Each unit is matched on sample states.
- A reader has a linear layer for the start, as we have, and one for the end, where we have a tanh layer and a layer
  norm. Two of our units carry the end's score and its negative, so scaled down that tanh is linear. All others are
  held at 1 and -1, so that the layer norm's mean is 0 and its scale is constant.
- A reader has no layer for whether there is an answer. It weighs the empty span at [CLS] against its best one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_tf.weights.bert.mapping import Weights
from xlnet_tf.weights.bert.reading import BertEncoder, Dense
from xlnet_tf.weights.huggingface import named_labels

_LINEAR_RANGE = 64.0  # a score that is divided by this passes through tanh with an error of 1% at 11
_SATURATED = 8.0  # tanh of it is 1
_WINDOW = 384  # tokens, and the most of an answer, with which BERT's readers are trained and decoded
_LONGEST_ANSWER = 30


@dataclass(frozen=True)
class Head:
    task: dict[str, Any]  # the name and the settings of our task that does its job
    output: Dense
    hidden: Dense | None = None  # the layer between the state of [CLS] and `output`, in a head for whole texts
    activation: str = "tanh"  # of that layer: tanh, relu or gelu


def _reader(encoder: BertEncoder) -> Head:
    length = min(encoder.max_length, _WINDOW)
    task = {"name": "question_answering", "question_first": True, "max_answer_length": _LONGEST_ANSWER}
    task |= {"max_seq_length": length, "doc_stride": length // 3}
    return Head(task, encoder.dense("qa_outputs", encoder.config.d_model, 2))


def _tagger(encoder: BertEncoder) -> Head:
    output = encoder.dense("classifier", encoder.config.d_model, -1)
    task = {"name": "tagging", "max_seq_length": encoder.max_length}
    return Head(task | named_labels(encoder.values, len(output.bias)), output)


def _for_texts(encoder: BertEncoder) -> Head | None:
    if "pre_classifier.weight" in encoder.tensors:
        hidden, activation, last = "pre_classifier", "relu", "classifier"
    elif "classifier.dense.weight" in encoder.tensors:
        hidden, last = "classifier.dense", "classifier.out_proj"
        activation = "gelu" if encoder.model_type == "electra" else "tanh"
    else:
        hidden, activation, last = "pooler.dense", "tanh", "classifier"
    width = encoder.config.d_model
    output = encoder.dense(last, width, -1)
    problem = encoder.values.get("problem_type")
    task: dict[str, Any] = {"max_seq_length": encoder.max_length, "summary_type": "last"}
    if len(output.bias) == 1:
        task |= {"name": "regression", "pair": True}  # as a reranker is
    elif problem == "regression":  # of several numbers, which is no task of ours
        return None
    else:
        task["name"] = "multi_label" if problem == "multi_label_classification" else "classification"
        task |= named_labels(encoder.values, len(output.bias))
    if any("entail" in label.lower() for label in task.get("labels", ())):
        task["pair"] = True  # Nothing else in its files says so
    return Head(task, output, encoder.dense(hidden, width, width), activation)


def read_head(encoder: BertEncoder) -> Head | None:
    """None if it has no head, or one for a task that we have no counterpart of."""
    architecture = "".join(encoder.values.get("architectures", ()))
    parts = encoder.other_parts()
    if "qa_outputs" in parts and architecture.endswith("ForQuestionAnswering"):
        return _reader(encoder)
    if "classifier" in parts and architecture.endswith("ForTokenClassification"):
        return _tagger(encoder)
    if "classifier" in parts and architecture.endswith("ForSequenceClassification"):
        return _for_texts(encoder)
    return None


def _named(name: str, layer: Dense) -> Weights:
    return {f"{name}/kernel": layer.kernel, f"{name}/bias": layer.bias}


def _span_weights(output: Dense) -> Weights:
    width = len(output.kernel)
    start, end = output.kernel.T
    signs = np.resize(np.array([1, -1], np.float32), width)

    end_hidden = Dense(np.zeros((2 * width, width), np.float32), _SATURATED * signs)
    end_hidden.kernel[:width, :2] = np.outer(end, signs[:2]) / _LINEAR_RANGE
    end_hidden.bias[:2] = 0  # a softmax over the tokens ignores the bias
    end_output = Dense(np.zeros((width, 1), np.float32), np.zeros(1, np.float32))
    end_output.kernel[:2, 0] = signs[:2] * _LINEAR_RANGE / 2 * np.sqrt((width - 2) / width)

    # It reads [the mean state of the likely starts, the state of <cls>]. The best end scores about as the best start.
    answer_hidden = Dense(np.random.default_rng(0).normal(0, 0.02, (2 * width, width)), np.zeros(width, np.float32))
    answer_hidden.kernel[:, 0] = np.concatenate([-2 * start, start + end]) / _LINEAR_RANGE
    answer_hidden.bias[0] = (output.bias[1] - output.bias[0]) / _LINEAR_RANGE
    answer = np.zeros((width, 1), np.float32)
    answer[0] = _LINEAR_RANGE

    weights = _named("span/start", Dense(start[:, None], output.bias[:1]))
    weights |= _named("span/end_hidden", end_hidden) | _named("span/end", end_output)
    weights |= {
        "span/layer_norm/gamma": np.ones(width, np.float32),
        "span/layer_norm/beta": np.zeros(width, np.float32),
    }
    return weights | _named("span/answer_hidden", answer_hidden) | {"span/answer/kernel": answer}


def our_weights(head: Head) -> Weights:
    """For a head with another activation than tanh, `matched_weights` must follow."""
    if head.task["name"] == "question_answering":
        return _span_weights(head.output)
    return _named("logits", head.output) | (_named("summary/projection", head.hidden) if head.hidden else {})


def matched_weights(head: Head, inputs: np.ndarray, outputs: np.ndarray) -> Weights:
    """From samples of what its activation takes and gives, [texts, D]. A tanh's lower half bends as ReLU does."""
    assert head.hidden
    scale = 1 / np.maximum(2 * np.sqrt(np.square(inputs).mean(axis=0)), 1e-6)
    units = np.tanh(inputs * scale - 1)
    centred = units - units.mean(axis=0)
    slope = (centred * outputs).sum(axis=0) / np.maximum(np.square(centred).sum(axis=0), 1e-6)
    offset = outputs.mean(axis=0) - slope * units.mean(axis=0)
    projection = Dense(head.hidden.kernel * scale, head.hidden.bias * scale - 1)
    logits = Dense(slope[:, None] * head.output.kernel, offset @ head.output.kernel + head.output.bias)
    return _named("summary/projection", projection) | _named("logits", logits)
