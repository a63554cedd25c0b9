"""Runs the published recipes for XLNet-Large, and prints each dev score beside the authors'.

    python -m benchmarks.published --glue_dir=glue --squad_dir=squad [--only=rte,mrpc] [FLAG...]

It needs the released weights and a large GPU. Any other flag, such as --recompute, goes to every run.
Run it again to resume. The authors' scores are those in the README of their 2019 release.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

RECIPES = Path(__file__).parent.parent / "recipes"


class Published(NamedTuple):
    folder: str  # in GLUE's download
    metric: str
    score: float


PUBLISHED = {
    "mnli": Published("MNLI", "eval_accuracy", 89.8),
    "qqp": Published("QQP", "eval_accuracy", 91.8),
    "rte": Published("RTE", "eval_accuracy", 83.8),
    "sst-2": Published("SST-2", "eval_accuracy", 95.6),
    "mrpc": Published("MRPC", "eval_accuracy", 89.2),
    "cola": Published("CoLA", "eval_matthews_corrcoef", 63.6),
    "sts-b": Published("STS-B", "eval_pearsonr", 91.8),
    "squad_large": Published("", "best_exact", 86.12),
}


def score(name: str, options: argparse.Namespace, extra: list[str]) -> float | None:
    folder, metric, _ = PUBLISHED[name]
    if folder:
        command, data, scale = "classify", [f"--data_dir={options.glue_dir / folder}"], 100
    else:
        train, dev = (options.squad_dir / f"{split}-v2.0.json" for split in ("train", "dev"))
        command, data, scale = "squad", [f"--train_file={train}", f"--predict_file={dev}"], 1
    run = options.output_dir / name
    flags = [f"--flagfile={RECIPES / name}.flags", f"--init_checkpoint={options.init_checkpoint}", f"--model_dir={run}"]
    if subprocess.run([sys.executable, "-m", "xlnet_tf", command, *flags, *data, *extra]).returncode:
        return None
    return scale * json.loads((run / "eval_results.json").read_text())[metric]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--init_checkpoint", default="xlnet/xlnet-large-cased")
    parser.add_argument("--glue_dir", type=Path, help="holds MNLI, SST-2 and the rest")
    parser.add_argument("--squad_dir", type=Path, help="holds train-v2.0.json and dev-v2.0.json")
    parser.add_argument("--output_dir", type=Path, default="runs/published")
    parser.add_argument("--only", type=lambda names: names.split(","), help=f"some of {','.join(PUBLISHED)}")
    options, extra = parser.parse_known_args()
    possible = [name for name, x in PUBLISHED.items() if (options.glue_dir if x.folder else options.squad_dir)]
    if not possible or not set(options.only or ()) <= set(possible):
        parser.error("give --glue_dir or --squad_dir, and in --only just the tasks that they hold")
    scores = {name: score(name, options, extra) for name in options.only or possible}
    print("\n| Task | Metric | Here | Published |\n|---|---|---|---|")
    for name, found in scores.items():
        here = "failed" if found is None else f"{found:.1f}"
        print(f"| {name} | {PUBLISHED[name].metric} | {here} | {PUBLISHED[name].score} |")
    sys.exit(None in scores.values())


if __name__ == "__main__":
    main()
