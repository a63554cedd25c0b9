"""What the results are called in messages and in the report. Programs read them by their keys."""

from collections.abc import Mapping
from typing import Any

# The names that are more than a key with spaces in it.
_NAMES = {
    "f1": "F1",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "roc_auc": "area under the ROC curve",
    "matthews_corrcoef": "Matthews correlation",
    "pearsonr": "Pearson correlation",
    "spearmanr": "Spearman correlation",
    "mrr": "mean reciprocal rank",
    "exact": "exact match",
    "total": "questions",
    "best_exact_thresh": "the best no-answer threshold for exact match",
    "best_f1_thresh": "the best no-answer threshold for F1",
    "coverage": "share of confident answers",
    "confident_precision": "precision of confident answers",
    "familiar": "share of rows marked as familiar",
    "off_topic_caught": "share of off-topic rows caught",
    "seen_rows": "rows that it has learned from",
    "seen_rows_unknown": "its training rows are unknown",
    "unscored_labels": "labels with no evaluation row",
    "unscored_share": "their share of the training rows",
    "null_threshold": "no-answer threshold",
    "calibration_temperature": "calibration",
    "label_thresholds": "thresholds of the labels",
    "min_probability": "least probability of a confident answer",
    "min_familiarity": "least familiarity",
}
_PREFIXES = {
    "eval_": "{}",
    "export_": "the export's {}",
    "unseen_": "{} on unseen rows",
    "baseline_": "the baseline's {}",
    "start_": "the starting model's {}",
    "best_": "{} at the best threshold",
    "HasAns_": "{}, with an answer",
    "NoAns_": "{}, with no answer",
}


def in_words(key: str) -> str:
    """As in "the baseline's macro F1", for `baseline_macro_f1`."""
    for prefix, pattern in _PREFIXES.items():
        if key.startswith(prefix) and key not in _NAMES:
            return pattern.format(in_words(key.removeprefix(prefix)))
    return _NAMES.get(key, key.replace("_", " "))


def title(key: str) -> str:
    words = in_words(key)
    return words[:1].upper() + words[1:]


def table(results: Mapping[str, Any], notes: Mapping[str, str]) -> list[tuple[str, Any, str]]:
    """Returns each result's name, value and note. The two ends of an interval become part of a note."""
    rows = []
    for key, value in results.items():
        if key.endswith(("_low", "_high")):
            continue
        remarks = [notes.get(key, "")]
        if f"{key}_low" in results:
            remarks.append(f"95% interval: {results[f'{key}_low']:.3g} to {results[f'{key}_high']:.3g}")
        if key.startswith("baseline_") and "gain_low" in results:
            remarks.append(f"95% interval of the gain: {results['gain_low']:+.3f} to {results['gain_high']:+.3f}")
        rows.append((title(key), "yes" if value is True else value, "; ".join(filter(None, remarks))))
    return rows
