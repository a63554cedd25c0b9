"""Is a small gain from pretraining our fault? Repeats parts of benchmarks.evidence in transformers and PyTorch.

    python -m benchmarks.controls [--output_dir=runs/evidence] [START...]

`permutation` fine-tunes our pretrained weights in their XLNet, and `random` starts that from nothing. `roformer`
takes only our vocabulary: it pretrains their BERT with rotary positions, at the same size and on as many tokens.
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import evidence
from benchmarks.evidence import LENGTH, PRETRAINING_RATE, ROWS, WARMUP
from benchmarks.workloads import BOOKS

STARTS = ("permutation", "random", "roformer", "random-roformer")
WIDTH = 128
CLS, SEP, PAD, MASK = 3, 4, 5, 6


def descend(
    weights: list[Any], losses: Iterator[torch.Tensor], rate: float, warmup: int, steps: int, **adam: Any
) -> None:
    optimizer = torch.optim.AdamW(weights, rate, **{"eps": 1e-6} | adam)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, warmup, steps)
    for loss in losses:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


class Controls(evidence.Experiment):
    def __init__(self, folder: Path, steps: int) -> None:
        super().__init__(folder, steps, [])
        self.prepare()
        # Not our tokenizer, so that a fault in it would show.
        self.pieces = sentencepiece.SentencePieceProcessor(model_file=str(self.corpus / "spiece.model"))

    def xlnet(self) -> Path:
        if not (converted := self.folder / "transformers" / "xlnet").exists():
            source = self.pretrain("permutation")
            evidence.command("convert", init_checkpoint=source, format="huggingface", output_dir=converted)
        return converted

    def roformer(self) -> Path:
        if (saved := self.folder / "transformers" / "roformer").exists():
            return saved
        paths = sorted([*BOOKS.glob("*.md"), *(self.folder / "reviews").iterdir()])
        lines = [line for path in paths for line in path.read_text(encoding="utf-8").lower().splitlines()]
        text = torch.tensor([piece for line in self.pieces.encode(lines) for piece in line])
        torch.manual_seed(0)
        config = transformers.RoFormerConfig(
            vocab_size=len(self.pieces),
            hidden_size=WIDTH,
            num_hidden_layers=4,
            num_attention_heads=4,
            intermediate_size=4 * WIDTH,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
            pad_token_id=PAD,
        )
        model = transformers.RoFormerForMaskedLM(config)

        def losses() -> Iterator[torch.Tensor]:
            for step in range(self.steps):
                ids = text[torch.randint(len(text) - LENGTH, (ROWS, 1)) + torch.arange(LENGTH)]
                hidden, draw = torch.rand(ids.shape) < 0.15, torch.rand(ids.shape)
                other = torch.where(draw < 0.8, MASK, torch.randint_like(ids, len(self.pieces)))
                states = model.roformer(torch.where(hidden & (draw < 0.9), other, ids)).last_hidden_state
                yield (loss := torch.nn.functional.cross_entropy(model.cls(states[hidden]), ids[hidden]))
                if step % 100 == 0:
                    print(f"step {step:,}  loss {loss.item():.2f}", flush=True)

        descend(list(model.parameters()), losses(), PRETRAINING_RATE, self.steps // 10, self.steps)
        config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0.1
        model.save_pretrained(saved)
        return saved

    def backbone(self, start: str, seed: int) -> Any:
        folder = self.roformer() if start.endswith("roformer") else self.xlnet()
        config = transformers.AutoConfig.from_pretrained(folder, dropout=0.1)
        torch.manual_seed(seed)
        if start.startswith("random"):
            return transformers.AutoModel.from_config(config)
        return transformers.AutoModel.from_pretrained(folder, config=config)

    def mean_states(self, model: Any, rows: evidence.Rows) -> torch.Tensor:
        encoded = [torch.tensor([*self.pieces.encode(text)[: LENGTH - 2], SEP, CLS]) for text, _ in rows]
        ids = torch.nn.utils.rnn.pad_sequence(encoded, batch_first=True, padding_value=PAD)
        real = (ids != PAD).float()
        states = model(ids, attention_mask=real).last_hidden_state
        return (states * real[..., None]).sum(1) / real.sum(1, keepdim=True)

    @torch.no_grad()
    def features(self, model: Any, rows: evidence.Rows) -> torch.Tensor:
        return torch.cat([self.mean_states(model.eval(), rows[n : n + ROWS]) for n in range(0, len(rows), ROWS)])

    def fine_tune(self, start: str, rate: float, seed: int) -> tuple[float, float]:
        model, head = self.backbone(start, seed).train(), torch.nn.Linear(WIDTH, 2)
        order, labelled = random.Random(seed), self.labelled[seed]
        epochs = [order.sample(labelled, len(labelled)) for _ in range(evidence.EPOCHS)]
        batches = [rows[n : n + ROWS] for rows in epochs for n in range(0, len(rows), ROWS)]

        def loss(rows: evidence.Rows) -> torch.Tensor:
            labels = torch.tensor([int(label) for _, label in rows])
            return torch.nn.functional.cross_entropy(head(self.mean_states(model, rows)), labels)

        descend([*model.parameters(), *head.parameters()], map(loss, batches), rate, WARMUP, len(batches))
        predicted = head(self.features(model, self.tuning + self.dev)).argmax(1)
        return self.accuracies([str(label) for label in predicted.tolist()])

    def frozen(self, start: str, seed: int) -> float:
        """The dev accuracy of a linear model over the states, with no fine-tuning."""
        model, rows = self.backbone(start, seed), self.labelled[seed]
        linear = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
        linear.fit(self.features(model, rows).numpy(), [label for _, label in rows])
        return evidence.accuracy(linear.predict(self.features(model, self.dev).numpy()).tolist(), self.dev)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output_dir", type=Path, default="runs/evidence")
    parser.add_argument("--steps", type=int, default=evidence.STEPS, help="of pretraining")
    parser.add_argument("starts", nargs="*", default=STARTS, help=" ".join(STARTS))
    options = parser.parse_args()
    if not set(options.starts) <= set(STARTS):
        parser.error(f"a start is one of {' '.join(STARTS)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    controls = Controls(options.output_dir, options.steps)
    for start in options.starts:
        rate, tuned = controls.outcome(start)
        frozen = [controls.frozen(start, seed) for seed in evidence.SEEDS]
        print(f"{start}: {evidence.spread(tuned)} at rate {rate:g}, and {evidence.spread(frozen)} frozen", flush=True)


if __name__ == "__main__":
    main()
