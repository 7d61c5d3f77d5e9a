"""A question, and the one message that lists all that are open."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from routecert.errors import InputError

# By answer: its keyword in Python, and its flag. An entrance offers only the answers that it lists.
Spellings = Mapping[str, tuple[str, str]]
OF_FIT: Spellings = {
    **{
        name: (name, f"--data.{name}")
        for name in ("unit", "time", "independent_rows", "measurements", "missing")
    },
    "miss_cap": ("miss_cap", "--certification.miss_cap"),
}


@dataclass(frozen=True)
class Answer:
    """An option with its value, and when that is the right answer."""

    option: str
    value: object
    when: str

    def spelt(self, spellings: Spellings) -> str:
        keyword, flag = spellings[self.option]
        as_json = json.dumps(self.value, ensure_ascii=False)
        in_python = "True" if self.value is True else as_json
        in_shell = shlex.quote(self.value if isinstance(self.value, str) else as_json)
        given = flag if self.value is True and not flag.startswith("--data.") else f"{flag} {in_shell}"
        return f"{keyword}={in_python} ({given}) {self.when}." if keyword else f"{given} {self.when}."


@dataclass(frozen=True)
class Question:
    text: str
    evidence: str
    answers: Sequence[Answer]

    def lines(self, spellings: Spellings = OF_FIT) -> list[str]:
        answers = (answer.spelt(spellings) for answer in self.answers if answer.option in spellings)
        return [f"{self.text} {self.evidence}", *(f"   Give {answer}" for answer in answers)]


class OpenQuestions(InputError):
    """A certificate could mislead until these are answered."""


def refuse_open(questions: Sequence[Question], spellings: Spellings = OF_FIT) -> None:
    if not questions:
        return
    counted = "1 question" if len(questions) == 1 else f"{len(questions)} questions"
    listed = (f"{n}. " + "\n".join(question.lines(spellings)) for n, question in enumerate(questions, 1))
    opening = f"The data raises {counted} that only you can answer. No certificate was issued."
    raise OpenQuestions("\n".join([opening, *listed]))
