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
from xlnet_tf.weights.bert import mapping
from xlnet_tf.weights.bert.vocabulary import VocabularyFiles
from xlnet_tf.weights.opening import open_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

MINI = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The film was very good, and then bad.", "Zoë's café: 中文，a day!"]


def from_hub(name, *files):
    try:
        repository = hub.Repository(name)
        for file in files:
            repository.fetch(file)
        return repository.folder
    except XLNetError as error:
        pytest.skip(str(error))


FAMILIES = ["bert", "distilbert", "electra", "mpnet", "camembert", "xlm-roberta", "bert with XLM-R's tokenizer"]
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
SHAPE |= {"intermediate_size": 32, "hidden_act": "gelu_new", "hidden_dim": 32, "activation": "gelu_new"}
SHAPE |= {"vocab_size": len(encoders.PIECES) + 4, "max_position_embeddings": 202, "embedding_size": 8}


def write_small(folder, family, head="MaskedLM", has_positions=True):
    """Returns a model as transformers has saved it into the folder, and transformers' tokenizer for that folder."""
    encoders.write(folder)
    kind = family.split()[0]
    settings = {"tokenizer_class": "XLMRobertaTokenizer"} if kind != family else {}
    if kind == "mpnet":
        (folder / "vocab.txt").write_text("\n".join(["<s>", "<pad>", "</s>", *encoders.PIECES, "<mask>"]), "utf-8")
    if settings or kind in ("camembert", "xlm-roberta"):
        (folder / "vocab.txt").unlink()
        with open(folder / "sentencepiece.bpe.model", "wb") as file:
            sentences = iter(support.prose(200).splitlines() + TEXTS)
            options = {"vocab_size": 70, "character_coverage": 1, "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=file, **options)
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPE, num_labels=2 if head == "QuestionAnswering" else 3)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
        if not has_positions and any(word in name for word in ("position", "token_type", "relative")):
            torch.nn.init.zeros_(weight)
    model.save_pretrained(folder)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def with_cls_first(x):
    return np.roll(x, 1, axis=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_teacher_is_transformers_encoder_with_its_own_layout(tmp_path, family):
    """The pair is long enough for all of MPNet's distances."""
    theirs, tokenizer = write_small(tmp_path / "encoder", family)
    task = unadapted(open_model(str(tmp_path / "encoder")))
    for texts in ([TEXTS[0]], [TEXTS[0], " ".join(support.prose(60).split())]):
        batch = layout.pad(layout.encode(task.tokenizer, [tf.constant([text]) for text in texts], 200))
        inputs = tokenizer(*texts, truncation=True, max_length=200, return_tensors="pt")
        assert with_cls_first(batch["input_ids"]).tolist() == inputs["input_ids"].tolist()
        close(with_cls_first(task.outputs(batch)["teacher"]), theirs.base_model(**inputs).last_hidden_state.detach())


@pytest.mark.parametrize("head", ["SequenceClassification", "TokenClassification"])
@pytest.mark.parametrize("family", FAMILIES[:-1])
def test_the_teachers_head_is_transformers_head(tmp_path, family, head):
    theirs, tokenizer = write_small(tmp_path / "encoder", family, head)
    task = unadapted(open_model(str(tmp_path / "encoder")))
    batch = layout.pad(layout.encode(task.tokenizer, [tf.constant(TEXTS[:1])], 200))
    scores = with_cls_first(task.outputs(batch)["their_scores"])
    expected = theirs(**tokenizer(TEXTS[0], return_tensors="pt")).logits.detach()
    close(scores[:, 0] if head == "SequenceClassification" else scores, expected)


@pytest.mark.parametrize("family", ["distilbert", "electra", "xlm-roberta"])
def test_with_no_positions_a_reader_is_transformers_reader(tmp_path, monkeypatch, family):
    monkeypatch.setattr(mapping, "_RIDGE", 1e-9)
    theirs, tokenizer = write_small(tmp_path / "encoder", family, "QuestionAnswering", has_positions=False)
    task = registry.restore(placeholder(open_model(str(tmp_path / "encoder"))))
    question, context = "was it good", "a day then the film was very bad"
    inputs = tokenizer(question, context, return_tensors="pt")
    batch = layout.pad(task.windows(tf.constant([question]), tf.constant([context])).row)
    assert with_cls_first(batch["input_ids"]).tolist() == inputs["input_ids"].tolist()
    _, allowed, start, _ = task.read_window(batch, None)
    expected = [n == 0 or text == 1 for n, text in enumerate(inputs.sequence_ids())]
    assert with_cls_first(allowed)[0].tolist() == expected
    close(with_cls_first(start)[0, expected], theirs(**inputs).start_logits[0, expected].log_softmax(0).detach(), 1e-3)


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


@pytest.mark.parametrize("family", ["bert", "mpnet", "xlm-roberta"])
def test_transformers_takes_the_converted_model(tmp_path, family):
    write_small(tmp_path / "encoder", family)
    model = Model(registry.restore(placeholder(open_model(str(tmp_path / "encoder")))))
    assert_transformers_takes(model, tmp_path / "hub")
    assert xlnet_tf.load(tmp_path / "hub/again").tokenizer.separators == (1 if family == "bert" else 2)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (MINI, "vocab.txt"),
        ("sentence-transformers/all-mpnet-base-v2", "tokenizer.json"),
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
    """The main job on real weights, with a third of the usual adaptation. With none, the cosine is under 0.9."""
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
