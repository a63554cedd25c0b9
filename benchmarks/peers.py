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


def dtype(side: str, work: Workload) -> torch.dtype:
    if work.device == "cpu":
        return torch.bfloat16 if workloads.precision_of(side) == "bfloat16" else torch.float32
    if DEVICE == "cpu" and work.size == "base":
        sys.exit("PyTorch finds no GPU.")
    return torch.float16 if DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 0) else torch.bfloat16


def autocast(side: str, work: Workload) -> torch.autocast:
    return torch.autocast(DEVICE, dtype(side, work), enabled=dtype(side, work) != torch.float32)


def placed(model: torch.nn.Module, side: str, work: Workload, turns: Turns) -> torch.nn.Module:
    turns.precision = str(dtype(side, work)).removeprefix("torch.")
    if DEVICE == "cuda":
        turns.wait_for_device = torch.cuda.synchronize
    if "compiled" in side:
        model.compile()
    return model.to(DEVICE)


def on_device(inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: x.to(DEVICE) for name, x in inputs.items()}


def classifier(work: Workload, folder: Path) -> torch.nn.Module:
    if work.size == "minilm":
        return transformers.AutoModelForSequenceClassification.from_pretrained(workloads.ENGLISH)
    return transformers.XLNetForSequenceClassification.from_pretrained(folder / WEIGHTS, **FAST)


def language_model(folder: Path, **changes: Any) -> torch.nn.Module:
    return transformers.XLNetLMHeadModel(transformers.XLNetConfig.from_pretrained(folder / WEIGHTS, **FAST | changes))


def tokenizer(work: Workload, folder: Path) -> Callable[[list[str]], dict[str, torch.Tensor]]:
    """Pads each batch to its own longest text."""
    loaded = transformers.AutoTokenizer.from_pretrained(
        workloads.ENGLISH if work.size == "minilm" else folder / WEIGHTS
    )
    return lambda texts: dict(loaded(texts, padding=True, return_token_type_ids=True, return_tensors="pt"))


def full_rows(rows: int, length: int) -> dict[str, torch.Tensor]:
    ids = torch.tensor(workloads.random_ids(rows, length)).long()
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}


def set_up(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = classifier(work, folder)

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
            return self.model(ids, attention_mask=mask, token_type_ids=segments).logits

    inputs = full_rows(2, 16)
    inputs["input_ids"] //= 2  # which both vocabularies have
    inputs["attention_mask"][0, -1] = 0  # or the trace could leave the mask out
    axes = {name: {0: "rows", 1: "length"} for name in inputs}
    torch.onnx.export(
        Logits().eval(), (*inputs.values(),), folder / side, input_names=list(inputs), dynamic_axes=axes, dynamo=False
    )
    if side == "onnxruntime-int8":  # the same steps as in our export
        from onnxruntime.quantization import quant_pre_process, quantize_dynamic

        quant_pre_process(folder / side, folder / side, skip_symbolic_shape=True)
        quantize_dynamic(folder / side, folder / side, ["MatMul", "Gather"], per_channel=True, reduce_range=True)


def inference(side: str, work: Workload) -> contextlib.ExitStack:
    """Half-precision weights need autocast too, since the model makes its positions in float32."""
    stack = contextlib.ExitStack()
    stack.enter_context(torch.inference_mode())
    stack.enter_context(autocast(side, work))
    return stack


def logits(
    side: str, work: Workload, folder: Path, turns: Turns
) -> Callable[[dict[str, torch.Tensor]], dict[str, Any]]:
    if not side.startswith("onnxruntime"):
        model = placed(classifier(work, folder).to(dtype(side, work)), side, work, turns)

        def answer(inputs: dict[str, torch.Tensor]) -> dict[str, Any]:
            with inference(side, work):
                return {"logits": model(**on_device(inputs)).logits.tolist()}

        return answer
    import onnxruntime

    turns.precision = workloads.precision_of(side) or "float32"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / side, options)
    return lambda inputs: {"logits": session.run(None, {k: x.numpy() for k, x in inputs.items()})[0].tolist()}


def serve(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    turns.take(logits(side, work, folder, turns), [full_rows(work.rows, work.length)] * work.turns, calls=work.calls)


def predict(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    run, encode = logits(side, work, folder, turns), tokenizer(work, folder)
    turns.take_batches(lambda batch: run(encode(batch[0])), workloads.sst2("dev", work))


def command(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    files = map(str, sentiment.write_splits(folder))
    turns.precision = workloads.precision_of(side) or "float32"
    turns.run([sys.executable, "-m", "benchmarks.trainer", *files, f"{folder}/command-{side}", turns.precision])


def trainer(model: torch.nn.Module, side: str, work: Workload) -> Callable[[dict[str, Any]], Any]:
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, weight_decay=0, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, enabled=dtype(side, work) == torch.float16)

    def step(inputs: dict[str, Any]) -> Any:
        with autocast(side, work):
            output = model(**inputs)
        scaler.scale(output.loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return getattr(output, "mems", None)

    return step


def fine_tune(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    inputs = full_rows(work.rows, work.length) | {"labels": torch.arange(work.rows) % 2}
    step = trainer(placed(classifier(work, folder), side, work, turns), side, work)
    turns.take(step, [on_device(inputs)] * work.turns, calls=work.calls)


def fine_tune_sst2(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    step, encode = trainer(placed(classifier(work, folder), side, work, turns), side, work), tokenizer(work, folder)
    inputs = [
        [encode(texts) | {"labels": torch.tensor(labels)} for texts, labels in turn]
        for turn in workloads.sst2("train", work)
    ]
    turns.take_batches(step, inputs)


def pretrain(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    """Its batch is made beforehand, since transformers has no input pipeline with memory."""
    model = language_model(folder, mem_len=workloads.MEMORY, reuse_len=workloads.REUSE, bi_data=True)
    step = trainer(placed(model, side, work, turns), side, work)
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
    warm_up = 2 if "compiled" in side else 1  # it compiles again for the memory that it made itself
    turns.take(lambda _: inputs.update(mems=step(inputs)), range(work.turns), warm_up, work.calls)


def generate(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    """Greedy, with the memory as its cache, through the model's own `prepare_inputs_for_generation`."""
    model, encode = (
        placed(language_model(folder).eval().to(dtype(side, work)), side, work, turns),
        tokenizer(work, folder),
    )

    def write(prompt: str) -> None:
        ids, mems = on_device(encode([prompt]))["input_ids"][:, :-2], None
        with inference(side, work):
            for _ in range(workloads.NEW_TOKENS):
                output = model(**model.prepare_inputs_for_generation(ids, use_mems=True, mems=mems))
                ids, mems = torch.cat([ids, output.logits.argmax(-1)], 1), output.mems

    turns.take(write, [workloads.prompt(work.length)] * work.turns)
