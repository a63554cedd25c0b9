"""The peers, with their best ordinary settings: transformers on PyTorch, and that model in ONNX Runtime."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import sentiment, workloads
from benchmarks.turns import Turns
from benchmarks.workloads import Workload

WEIGHTS = "ours-for-peers"
# PyTorch's fused kernel for the 2019 activation, and no memory that the work does not ask for.
FAST = {"ff_activation": "gelu_pytorch_tanh", "use_mems_eval": False, "mem_len": None}


DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def dtype(work: Workload) -> torch.dtype:
    if work.device == "cpu":
        return torch.float32
    if DEVICE == "cpu" and work.size == "base":
        sys.exit("PyTorch finds no GPU.")
    return torch.float16 if DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 0) else torch.bfloat16


def placed(model: torch.nn.Module, side: str, turns: Turns) -> torch.nn.Module:
    if DEVICE == "cuda":
        turns.wait_for_device = torch.cuda.synchronize
    if side == "transformers-compiled":
        model.compile()
    return model.to(DEVICE)


def on_device(inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: x.to(DEVICE) for name, x in inputs.items()}


def classifier(folder: Path) -> torch.nn.Module:
    return transformers.XLNetForSequenceClassification.from_pretrained(folder / WEIGHTS, **FAST)


def language_model(folder: Path, **changes: Any) -> torch.nn.Module:
    return transformers.XLNetLMHeadModel(transformers.XLNetConfig.from_pretrained(folder / WEIGHTS, **FAST | changes))


def tokenizer(folder: Path) -> Callable[[list[str]], dict[str, torch.Tensor]]:
    """Pads each batch to its own longest text."""
    loaded = transformers.AutoTokenizer.from_pretrained(folder / WEIGHTS)
    return lambda texts: dict(loaded(texts, padding=True, return_token_type_ids=True, return_tensors="pt"))


def full_rows(rows: int, length: int) -> dict[str, torch.Tensor]:
    ids = torch.tensor(workloads.random_ids(rows, length)).long()
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}


def set_up(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = classifier(folder)

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
            return self.model(ids, attention_mask=mask, token_type_ids=segments).logits

    inputs = full_rows(2, 16)
    axes = {name: {0: "rows", 1: "length"} for name in inputs}
    torch.onnx.export(
        Logits().eval(), (*inputs.values(),), folder / side, input_names=list(inputs), dynamic_axes=axes, dynamo=False
    )
    if side == "onnxruntime-int8":  # the same steps as in our export
        from onnxruntime.quantization import quant_pre_process, quantize_dynamic

        quant_pre_process(folder / side, folder / side, skip_symbolic_shape=True)
        quantize_dynamic(folder / side, folder / side, ["MatMul", "Gather"], per_channel=True, reduce_range=True)


def inference(work: Workload) -> contextlib.ExitStack:
    """Half-precision weights need autocast too, since the model makes its positions in float32."""
    stack = contextlib.ExitStack()
    stack.enter_context(torch.inference_mode())
    stack.enter_context(torch.autocast(DEVICE, dtype(work), enabled=work.device == "gpu"))
    return stack


def logits(
    side: str, work: Workload, folder: Path, turns: Turns
) -> Callable[[dict[str, torch.Tensor]], dict[str, Any]]:
    if not side.startswith("onnxruntime"):
        model = placed(classifier(folder).to(dtype(work)), side, turns)

        def answer(inputs: dict[str, torch.Tensor]) -> dict[str, Any]:
            with inference(work):
                return {"logits": model(**on_device(inputs)).logits.tolist()}

        return answer
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / side, options)
    return lambda inputs: {"logits": session.run(None, {k: x.numpy() for k, x in inputs.items()})[0].tolist()}


def serve(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    turns.take(logits(side, work, folder, turns), [full_rows(work.rows, work.length)] * work.turns, calls=work.calls)


def predict(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    run, encode = logits(side, work, folder, turns), tokenizer(folder)
    turns.take(lambda batch: run(encode(batch[0])), workloads.sst2("dev", work), warm_up=3)


def serve_encoder(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(workloads.ENGLISH)
    ids = torch.tensor(workloads.random_ids(work.rows, work.length, model.config.vocab_size)).long()
    with inference(work):
        turns.take(lambda x: {"answers": len(model(x).logits)}, [ids] * work.turns, calls=work.calls)


def command(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    files = map(str, sentiment.write_splits(folder))
    turns.run([sys.executable, "-m", "benchmarks.trainer", *files, f"{folder}/command-{side}"])


def trainer(model: torch.nn.Module, work: Workload) -> Callable[[dict[str, Any]], Any]:
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, enabled=dtype(work) == torch.float16)

    def step(inputs: dict[str, Any]) -> Any:
        with torch.autocast(DEVICE, dtype(work), enabled=work.device == "gpu"):
            output = model(**inputs)
        scaler.scale(output.loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return output.mems

    return step


def fine_tune(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    inputs = full_rows(work.rows, work.length) | {"labels": torch.arange(work.rows) % 2}
    step = trainer(placed(classifier(folder), side, turns), work)
    turns.take(step, [on_device(inputs)] * work.turns, calls=work.calls)


def fine_tune_sst2(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    step, encode = trainer(placed(classifier(folder), side, turns), work), tokenizer(folder)
    batches = [encode(x) | {"labels": torch.tensor(labels)} for x, labels in workloads.sst2("train", work)]
    turns.take(step, batches, warm_up=2 if side == "transformers-compiled" else 1)  # a second length compiles again


def pretrain(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    """Its batch is made beforehand, since transformers has no input pipeline with memory."""
    model = language_model(folder, mem_len=workloads.MEMORY, reuse_len=workloads.REUSE, bi_data=True)
    step = trainer(placed(model, side, turns), work)
    rng, inputs = np.random.default_rng(0), full_rows(work.rows, work.length)
    targets = np.sort(rng.permutation(work.length)[: workloads.TARGETS])
    order = np.full(work.length, -1)
    order[targets] = rng.permutation(len(targets))
    del inputs["attention_mask"]
    inputs |= {
        "perm_mask": torch.tensor((order[:, None] <= order) & (order >= 0)).float().repeat(work.rows, 1, 1),
        "target_mapping": torch.eye(work.length)[targets].repeat(work.rows, 1, 1),
        "labels": inputs["input_ids"][:, targets],
    }
    mems = (torch.zeros(workloads.MEMORY, work.rows, model.config.d_model, device=DEVICE),) * model.config.n_layer
    inputs = on_device(inputs) | {"mems": mems, "use_mems": True}
    warm_up = 2 if side == "transformers-compiled" else 1  # it compiles again for the memory that it made itself
    turns.take(lambda _: inputs.update(mems=step(inputs)), range(work.turns), warm_up, work.calls)


def generate(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    """Greedy, with the memory as its cache, through the model's own `prepare_inputs_for_generation`."""
    model, encode = placed(language_model(folder).eval().to(dtype(work)), side, turns), tokenizer(folder)

    def write(prompt: str) -> None:
        ids, mems = on_device(encode([prompt]))["input_ids"][:, :-2], None
        with inference(work):
            for _ in range(workloads.NEW_TOKENS):
                output = model(**model.prepare_inputs_for_generation(ids, use_mems=True, mems=mems))
                ids, mems = torch.cat([ids, output.logits.argmax(-1)], 1), output.mems

    turns.take(write, [workloads.prompt(work.length)] * work.turns)
