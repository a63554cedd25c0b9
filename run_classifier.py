r"""Fine-tune XLNet on labelled texts; evaluate, predict and export.

python run_classifier.py --init_checkpoint=xlnet/xlnet-base-cased --train_file=reviews.csv \
    --do_train --do_eval --model_dir=runs/reviews
"""

from xlnet_tf import cli

if __name__ == "__main__":
    cli.main("classify")
