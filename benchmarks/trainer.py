"""The usual script for transformers' Trainer, with the batch, epochs and rate that our run chooses.

python -m benchmarks.trainer TRAIN.csv EVAL.csv MODEL_DIR float32|bfloat16
"""

import sys

import datasets
import transformers

from benchmarks.workloads import ENGLISH


def main(train_file: str, eval_file: str, model_dir: str, precision: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENGLISH)
    train, test = (
        datasets.Dataset.from_csv(path, cache_dir=model_dir).map(lambda x: tokenizer(x["text"]), batched=True)
        for path in (train_file, eval_file)
    )
    arguments = transformers.TrainingArguments(
        model_dir,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=32,
        learning_rate=1e-4,
        report_to="none",
        use_cpu=True,
        bf16=precision == "bfloat16",
    )
    trainer = transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(ENGLISH),
        arguments,
        train_dataset=train,
        processing_class=tokenizer,  # with which it pads each batch to its longest text
    )
    trainer.train()
    found = trainer.predict(test)
    print("accuracy", (found.predictions.argmax(-1) == found.label_ids).mean())
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
