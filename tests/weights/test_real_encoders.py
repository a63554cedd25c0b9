"""Conversion beside transformers: small encoders that it writes, and real ones from the hub."""

import json
import os

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf

import xlnet_tf
from tests import encoders, support
from tests.support import close
from xlnet_tf import Model, XLNetError
from xlnet_tf.conversion.adapting import placeholder, unadapted
from xlnet_tf.tasks import registry
from xlnet_tf.text import layout
from xlnet_tf.weights import hub
from xlnet_tf.weights.bert.vocabulary import VocabularyFiles
from xlnet_tf.weights.opening import open_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

MINI = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The film was very good, and then bad.", "Zoë's café: 中文，a day!"]


def from_hub(name, *files):
    try:
        home = hub.fetch_config(name)
        for file in files:
            hub.fetch(name, file)
        return home
    except XLNetError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["bert", "distilbert", "xlm-roberta"])
def small(request, tmp_path):
    """A model with a head, as transformers saves it; and its encoder."""
    folder = encoders.write(tmp_path / "encoder")
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
    shape |= {"intermediate_size": 32, "hidden_act": "gelu_new", "hidden_dim": 32, "activation": "gelu_new"}
    shape |= {"vocab_size": len(encoders.PIECES), "max_position_embeddings": 42}
    if request.param == "xlm-roberta":
        (folder / "vocab.txt").unlink()
        with open(folder / "sentencepiece.bpe.model", "wb") as file:
            sentences = iter(support.prose(200).splitlines() + TEXTS)
            options = {"vocab_size": 70, "character_coverage": 1, "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=file, **options)
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(request.param, **shape))
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(folder)
    return folder, model.base_model.eval()


def teacher_states(task, text):
    """With <cls> first, as the encoder has it."""
    batch = layout.pad(layout.encode(task.tokenizer, [tf.constant([text])], 40))
    return np.roll(batch["input_ids"], 1, axis=1), np.roll(task.outputs(batch)["teacher"], 1, axis=1)


def test_the_teacher_is_transformers_encoder(small):
    folder, theirs = small
    ids, states = teacher_states(unadapted(open_model(str(folder))), TEXTS[0])
    close(states, theirs(torch.tensor(ids)).last_hidden_state.detach())


def assert_transformers_takes(model, folder):
    """With its own tokenizer, for a pair too. What it saves again still opens."""
    model.save(folder, "huggingface")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    theirs = transformers.XLNetModel.from_pretrained(folder).eval()
    for columns in ([TEXTS], [TEXTS, TEXTS[::-1]]):
        ours, batch = model.preprocess(*columns), tokenizer(*columns, padding=True, return_tensors="pt")
        assert batch["input_ids"].tolist() == ours["input_ids"].numpy().tolist()
        real = ours["padding_mask"].numpy()
        close(model.backbone(ours).hidden.numpy()[real], theirs(**batch).last_hidden_state.detach().numpy()[real])
    for part in (tokenizer, theirs):
        part.save_pretrained(folder / "again")
    (folder / "again/spiece.model").unlink(missing_ok=True)
    close(xlnet_tf.load(folder / "again").embed(TEXTS), model.embed(TEXTS))


def test_transformers_takes_the_converted_model(small, tmp_path):
    assert_transformers_takes(Model(registry.restore(placeholder(open_model(str(small[0]))))), tmp_path / "hub")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (MINI, "vocab.txt"),
        ("google-bert/bert-base-multilingual-cased", "tokenizer.json"),
        ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "tokenizer.json"),
    ],
)
def test_words_get_the_encoders_own_ids(name, file, shared, tmp_path):
    home = from_hub(name, "tokenizer_config.json", "tokenizer.json", file)
    for needed in ("tokenizer_config.json", file):
        os.symlink(os.path.join(home, needed), tmp_path / needed)
    ours = VocabularyFiles(str(tmp_path), name).convert().tokenizer
    theirs = transformers.AutoTokenizer.from_pretrained(home)
    for language in ("en", "de", "zh"):
        articles = json.loads((shared / f"data/xquad/xquad.{language}.json").read_text())["data"]
        words = [word for article in articles for x in article["paragraphs"] for word in x["context"].split()]
        pairs = zip(ours.encode(words), theirs(words, add_special_tokens=False).input_ids, strict=True)
        assert np.mean([found == wanted for found, wanted in pairs]) >= 0.995


def test_minilm_becomes_a_good_xlnet(shared, tmp_path):
    """The main job on real weights, with a fifth of the usual adaptation. With none, the cosine is under 0.9."""
    from_hub(MINI, "model.safetensors")
    compiled_well = {"XLA_FLAGS": ""}
    flags = {"init_checkpoint": MINI, "train_steps": 54, "output_dir": tmp_path / "mini"}
    support.finish(support.start("convert", **flags, env=compiled_well))
    model = xlnet_tf.load(tmp_path / "mini")

    rows = [line.split("\t") for line in (shared / "data/glue/SST-2/train.tsv").read_text().splitlines()[1:]]
    settings = {"epochs": 1, "train_batch_size": 32, "summary_type": "mean", "xla": False}
    training = support.write_csv(tmp_path / "a.csv", rows[:1280])
    tuned = xlnet_tf.fine_tune(training, shared / "data/glue/SST-2/dev.tsv", init_checkpoint=model, **settings)
    assert tuned.results["eval_accuracy"] > 0.7

    assert model.config.source_license == "apache-2.0"
    texts = [line.split("\t")[7] for line in (shared / "data/glue/STS-B/dev.tsv").read_text().splitlines()[1::20]]
    tokenizer, theirs = (x.from_pretrained(MINI) for x in (transformers.AutoTokenizer, transformers.AutoModel))
    means = torch.cat([theirs(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts])
    assert (model.embed(texts) * torch.nn.functional.normalize(means).detach().numpy()).sum(axis=1).mean() >= 0.96
    assert_transformers_takes(model, tmp_path / "hub")
