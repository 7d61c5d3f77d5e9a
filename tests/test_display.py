import pytest

from routecert.certify import CertificationOptions, certify, certify_table, load_run
from routecert.report.terminal import pattern_rows, print_certificate
from tests.certify.synthetic import certified_run, random_cases


def test_names_are_printed_as_text_and_a_decline_says_why_and_what_it_lacks(capsys):
    patterns = ["[/bold]:smile:"] * 22 + ["\x1b[2J"] * 20
    print_certificate(certify_table(patterns, [0.9] * 42, [1] * 42, scope="pointwise"))
    shown = capsys.readouterr().out
    assert "[/bold]:smile:" in shown
    assert "\x1b[2J" not in shown
    assert "\\x1b[2J declines: too few cases" in shown
    assert "It would take about 22 calibration cases here." in shown
    assert "Adding cases to these until a pattern passes voids the guarantee" in shown


def test_several_tries_are_stated(tmp_path, capsys):
    for alpha, warns in ((0.1, False), (0.2, True)):
        print_certificate(load_run(certified_run(tmp_path, options=CertificationOptions(alpha=alpha)))[0])
        assert ("counts 2 tries" in capsys.readouterr().out) == warns


@pytest.mark.parametrize(("kind", "column"), [("risk", "cutoff"), ("cov", "threshold")])
def test_rows_hold_each_entry(kind, column):
    certificate = certify([random_cases()], CertificationOptions(kind=kind))
    header, rows = pattern_rows(certificate)
    records = [dict(zip(header, row, strict=True)) for row in rows]
    assert [record[column] for record in records] == [
        getattr(entry, column) for entry in certificate.patterns
    ]
    assert sum(record["evaluation_n_routed"] for record in records) == 1200
