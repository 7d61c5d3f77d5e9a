"""Views of a data module that tests assert on."""

from routecert.splits import Role


def cases_of(data, *roles: Role):
    """Each case of the roles, by default all, as plain values by id."""
    cases = {}
    for role in roles or data.splits.case_ids:
        for batch in data.loader(role):
            for row, case_id in enumerate(batch["case_id"]):
                cases[case_id] = {
                    "role": role,
                    "unit": batch["unit"][row],
                    **{
                        key: batch[key][row].tolist() for key in ("label", "observed", "available", "present")
                    },
                    **{name: values[row].numpy() for name, values in batch["sources"].items()},
                }
    return cases


def sizes_of(data):
    return {role: len(ids) for role, ids in data.splits.case_ids.items()}


def notes_of(data):
    return " ".join(data.splits.notes)
