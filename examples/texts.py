"""Read a review only where its title leaves doubt.

python -m examples.texts [MODEL]    # such as sentence-transformers/all-MiniLM-L6-v2
"""

import sys

from sklearn.feature_extraction.text import CountVectorizer

import routecert
from examples.sentences import reviews


def main(folder: str = "runs/texts", pretrained: str | None = None) -> routecert.Run:
    title = {"name": "title", "kind": "text", "mandatory": True}
    review = {"name": "review", "kind": "text", "cost": 9, "transform": CountVectorizer(ngram_range=(1, 3))}
    sources = [title, review | ({"pretrained": pretrained} if pretrained else {})]
    run = routecert.fit(reviews(2000), "label", sources, alpha=0.05, run_dir=folder)
    print(run.predict(reviews(5, seed=1))[["status", "prediction", "pattern"]])
    return run


if __name__ == "__main__":
    main(pretrained=next(iter(sys.argv[1:]), None))
