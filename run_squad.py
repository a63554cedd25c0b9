r"""Fine-tune XLNet for extractive question answering; predict, score and export.

python run_squad.py --init_checkpoint=xlnet/xlnet-base-cased --train_file=train-v2.0.json \
    --model_dir=runs/squad
"""

from xlnet_tf import cli

if __name__ == "__main__":
    cli.main("squad")
