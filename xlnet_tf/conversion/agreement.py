"""Judging a conversion on held-out text: by its head's answers if it has a head, and else by its states."""

from xlnet_tf.data.adaptation import Texts, plain_examples, shaped_examples
from xlnet_tf.display import Display
from xlnet_tf.tasks.adaptation.task import Adaptation
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.evaluator import Evaluator

_LEAST_COSINE = 0.8  # of the tokens' states, on each kind of text
_LEAST_SAME_ANSWERS = 0.8


def shortfall(task: Adaptation, texts: Texts, devices: Devices, display: Display) -> str | None:
    """Shows how near the XLNet comes to the encoder. Returns what is too far off, if anything."""
    evaluator = Evaluator(task, devices, batch_size=16, xla=False)
    if task.lesson:
        results = task.evaluate(evaluator, shaped_examples(texts, task.max_length, task.lesson.shape))
        same = f"{results['answers']:.0%} of the {task.lesson.answers} that the encoder is surest of are the same"
        display.say(f"On held-out text, {same}. The tokens' states have a cosine of {results['tokens']:.3f}.")
        if results["answers"] < _LEAST_SAME_ANSWERS:
            return f"{same}, and {_LEAST_SAME_ANSWERS:.0%} are needed"
        cosines = {"held-out text": results["tokens"]}  # a head may give all made-up texts one answer
    else:
        by_kind = {kind: task.evaluate(evaluator, x) for kind, x in plain_examples(texts, task.max_length).items()}
        display.say("Agreement with the encoder on held-out text, as a cosine:")
        rows = [(kind, results["tokens"], results["mean"]) for kind, results in by_kind.items()]
        display.table(("Texts", "Each token's state, centred", "The mean state"), rows)
        cosines = {kind.lower(): results["tokens"] for kind, results in by_kind.items()}
    kind = min(cosines, key=cosines.__getitem__)
    if cosines[kind] >= _LEAST_COSINE:
        return None
    return (
        f"on {kind} its tokens' states agree with the encoder's to {cosines[kind]:.3f}, and {_LEAST_COSINE} is needed"
    )
