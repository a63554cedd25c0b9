"""Runs the model in this folder without TensorFlow.

    pip install numpy sentencepiece onnxruntime    # or ai-edge-litert
    python predict.py "A text." ["The second text of a pair."]

`sentencepiece` breaks ties unlike the tokenizer that the model was trained with, so a few texts get other ids.
"""

import json
import os
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece


class Predictor:
    def __init__(self, folder: Path) -> None:
        self.description = json.loads((folder / "assets.extra/model.json").read_text(encoding="utf-8"))
        self.vocabulary = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
        if self.description["format"] == "onnx":
            import onnxruntime

            session = onnxruntime.InferenceSession(folder / "model.onnx")
            names = [output.name for output in session.get_outputs()]
            self.run = lambda **batch: dict(zip(names, session.run(names, batch), strict=True))
        else:
            from ai_edge_litert.interpreter import Interpreter

            interpreter = Interpreter(str(folder / "model.tflite"), num_threads=os.cpu_count())
            self.run = interpreter.get_signature_runner("tokens")

    def tokenize(self, text: str) -> list[int]:
        text = " ".join(text.split()).replace("``", '"').replace("''", '"')
        if not self.description["tokenizer"]["keep_accents"]:
            text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        if self.description["tokenizer"]["uncased"]:
            text = text.lower()
        pieces = []
        for piece in self.vocabulary.id_to_piece(self.vocabulary.encode(text)):
            if piece.endswith(",") and piece[-2:-1].isdigit():  # as in 2019, "1987," is split before its comma
                parts = self.vocabulary.encode(piece[:-1].replace("▁", ""), out_type=str)
                if not piece.startswith("▁"):
                    parts[0] = parts[0].removeprefix("▁")
                pieces += [*filter(None, parts), ","]
            else:
                pieces.append(piece)
        return self.vocabulary.piece_to_id(pieces)

    def encode(self, *texts: str) -> dict[str, np.ndarray]:
        """A batch of one row, `A <sep> [B <sep>] <cls>`, cut to the model's length."""
        settings, parts = self.description["settings"], [self.tokenize(text) for text in texts]
        sizes, room = (
            [len(part) for part in parts],
            settings.get("max_seq_length", settings.get("seq_len")) - len(parts) - 1,
        )
        while sum(sizes) > room:
            sizes[0 if sizes[0] > sizes[-1] else -1] -= 1
        ids, segments = [], []
        for number, (part, size) in enumerate(zip(parts, sizes, strict=True)):
            head = {"head": size, "tail": 0, "both": size // 4}[settings.get("keep", "head")]
            ids += [*part[:head], *part[len(part) - size + head :], self.vocabulary.piece_to_id("<sep>")]
            segments += [number] * (size + 1)
        row = {"input_ids": [*ids, self.vocabulary.piece_to_id("<cls>")], "segment_ids": [*segments, 2]}
        return {name: np.array([x], np.int32) for name, x in (row | {"length": len(ids) + 1}).items()}

    def predict(self, *texts: str) -> dict[str, Any]:
        """The model's numbers; and for a classifier, what a SavedModel would add to them."""
        found = {name: x[0].tolist() for name, x in self.run(**self.encode(*texts)).items()}
        if self.description["task"] != "classification":
            return found
        settings, logits = self.description["settings"], np.array(found["logits"])
        odds = np.exp((logits - logits.max()) / (settings["calibration_temperature"] or 1))
        logits[0] += settings["predict_threshold"]
        best, probabilities = logits.argmax(), odds / odds.sum()
        found |= {"label": self.description["labels"][best], "probabilities": probabilities.tolist()}
        if settings["min_probability"] is not None:
            found["confident"] = bool(probabilities[best] >= settings["min_probability"])
        return found


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sys.stdout.write(json.dumps(Predictor(Path(__file__).parent).predict(*sys.argv[1:])) + "\n")
