import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtransx.monitor.labels import rule, shorten, words

BASE = "http://data.example.org/resource/"


@pytest.mark.parametrize(
    "wanted",
    [
        {f"{BASE}Paris": "…Paris", f"{BASE}Parma": "…Parma", "Paris": "Paris"},
        {f"{BASE}onto#Class": "…Class"},
        {f"Paris ({BASE}Q90)": "Paris (http://data.e…"},
        {f"{BASE}{kind}/{n}": f"…{kind}/…{n}" for kind in ("gene", "drug") for n in (1, 2)},
        {"a rather long label about nothing": "a rather long label …"},
        {f"Member of the parliament of {land}": f"…{land}" for land in ("Chad", "Peru")},
    ],
)
def test_a_long_label_keeps_the_part_that_tells_it_apart(wanted):
    assert shorten(list(wanted), 20) == list(wanted.values())


@settings(max_examples=60)
@given(
    st.sets(
        st.lists(st.sampled_from([BASE, "x" * 30, "/", "_", "1", "北"]), max_size=6).map("".join)
    )
)
def test_different_labels_stay_different(labels):
    short = shorten(sorted(labels), 20)
    assert len(set(short)) == len(labels)
    assert all(len(each) < 50 for each in short)


@pytest.mark.parametrize(
    "label",
    ["北京\u3000大学", "a\xa0b", "می\u200cروم", "👩\u200d🔬", f"{BASE}<b>/a_b&amp;<i>", "<b>_" * 9],
)
def test_a_label_reads_as_it_was_typed(label):
    markup = re.sub('<wbr>|<span class="ns"[^>]*>|</span>', "", words(label))
    assert "<" not in markup and html.unescape(markup) == label


def test_a_rule_has_bold_variables_and_no_other_markup():
    wanted = "if <b>Y</b> &lt;i&gt; <b>X</b>, then <b>X</b> CtD <b>Y</b>"
    assert rule("if Y <i> X, then X CtD Y") == wanted


def test_a_capital_in_a_relation_is_no_variable():
    text = "if <b>X</b> vitamin D <b>A</b> and <b>A</b> P <b>Y</b>, then <b>X</b> is A <b>Y</b>"
    assert rule(re.sub("</?b>", "", text)) == text
