r"""Pretrain XLNet on raw text, or continue pretraining.

python run_pretraining.py --input_glob='books/*.txt' --model_size=mini \
    --model_dir=runs/mini --train_steps=2000
"""

from xlnet_tf import cli

if __name__ == "__main__":
    cli.main("pretrain")
