import csv

from sopo.core.table import Table


def test_names_stay_text_in_markdown_and_spreadsheets():
    table = Table(
        "t", "T", ["name", "gain"], [["=1+1", "+2.50"], ["a|<b>[c](d)\ne", "[-1.0, +2.0]"], ["-x", "-"]]
    )
    assert list(csv.reader(table.csv().splitlines(True)))[1::2] == [["'=1+1", "+2.50"], ["'-x", "-"]]
    assert r"| a\|\<b\>[c\](d) e | [-1.0, +2.0] |" in table.markdown()


def test_names_stay_text_in_latex():
    latex = Table("t", "50% of #1", ["a_b", "c"], [[r"\input{x} & $y$", "<0.2"], ["[1, 2]", "~^"]]).latex()
    assert r"\caption{50\% of \#1.}" in latex and r"a\_b & c \\" in latex
    assert r"\textbackslash{}input\{x\} \& \$y\$ & \textless{}0.2 \\" in latex
    assert r"{[}1, 2] & \textasciitilde{}\textasciicircum{} \\" in latex
