"""What a column's name suggests."""

import re

from routecert.readers.names import fold_name

_NUMBERED = r"_?(id|no|nr|nbr|num|number|code|key)"
_PERSON = re.compile(
    rf"(patient|subject|subj|person|participant|proband|speaker|user|customer|client|member)({_NUMBERED}|_?name)?"
    rf"|(pat|pt|hospital|nhs|chart|medical_record)_?(no|nr|num|number)|(pat|pt)_?id|usubjid|mrn|pid"
)
_ID = re.compile(
    r"(.*[_.:-])?(id|uid|uuid|key)|index|row|unnamed:_\d+|serial|accession"
    rf"|(case|record|row|sample|device|machine|serial|accession){_NUMBERED}|case|record|sample"
)
_TIME = re.compile(r"(.*_)?(date|time|datetime|timestamp|epoch|ts|at)(_.*)?")
_BIRTH = re.compile(r".*(birth|born|dob).*")


def names_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(_words(name)))


def names_an_id(name: str) -> bool:
    return names_a_person(name) or bool(_ID.fullmatch(_words(name)))


def names_a_time(name: str) -> bool:
    return bool(_TIME.fullmatch(_words(name)))


def names_a_birth(name: str) -> bool:
    return bool(_BIRTH.fullmatch(_words(name)))


def _words(name: str) -> str:
    """patientID and visitDate end in a word too."""
    return fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).rstrip(".#_")
