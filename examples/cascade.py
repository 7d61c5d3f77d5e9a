"""From `collect` to live answers, with a word list and two small models of the Hugging Face hub.

    python -m examples.cascade    # needs the extra `pretrained`, and no account

The reviews and the prices are our invention.
"""

from functools import cache
from pathlib import Path

import pandas
import torch
import transformers

import routecert
from examples.sentences import WORDS, reviews
from routecert.collect import Function, collect
from routecert.deploy import Bundle

CLASSIFIER, FOLLOWER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "google/flan-t5-small"


def word_list(request) -> tuple[str, float]:
    praise, blame = (sum(word in request["review"] for word in own) for own in WORDS.values())
    return "positive" if praise > blame else "negative", abs(praise - blame)


@cache
def loaded(kind, name: str):
    return transformers.AutoTokenizer.from_pretrained(name), kind.from_pretrained(name).eval()


@torch.inference_mode()
def classifier(request) -> tuple[str, float]:
    tokenizer, model = loaded(transformers.AutoModelForSequenceClassification, CLASSIFIER)
    chances = model(**tokenizer(request["review"], return_tensors="pt")).logits[0].softmax(0)
    return model.config.id2label[int(chances.argmax())].lower(), float(chances.max())


@torch.inference_mode()
def follower(request) -> tuple[str, float]:
    tokenizer, model = loaded(transformers.AutoModelForSeq2SeqLM, FOLLOWER)
    prompt = tokenizer(f"Is this review positive or negative? {request['review']}", return_tensors="pt")
    chances = model(**prompt, decoder_input_ids=torch.zeros(1, 1, dtype=torch.long)).logits[0, 0].softmax(0)
    return tokenizer.decode(chances.argmax()), float(chances.max())


def main(folder: str = "runs/cascade", n_requests: int = 1000) -> routecert.Run:
    models = {
        "words": Function(word_list, cost=0.00001),
        "distilbert": Function(classifier, cost=0.0002, version=CLASSIFIER),
        "flan": Function(follower, cost=0.0005, version=FOLLOWER),
    }
    (root := Path(folder)).mkdir(parents=True, exist_ok=True)
    done = collect(reviews(n_requests)[["review", "label"]], models, root / "log.csv", max_spend=1)
    log = pandas.read_csv(root / "log.csv")
    run = routecert.fit(log, "label", done.sources, independent_rows=True, run_dir=root / "run")
    print(run.certificate.statement, run.rules(), sep="\n")
    run.export(root / "bundle")
    bundle = Bundle.load(root / "bundle")
    for review in reviews(5, seed=1).review:
        end = bundle.answer({"review": review}, models, timeout=30, fallback="distilbert")
        print(
            review, end.prediction, end.pattern, end.cost, "certified" if end.is_certified else "uncertified"
        )
    return run


if __name__ == "__main__":
    main()
