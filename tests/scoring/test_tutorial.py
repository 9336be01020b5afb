import pandas as pd

from tests.support import ROOT, follow_page


def test_the_tutorials_commands_do_what_it_says(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = follow_page("tutorial.md", tmp_path)
    assert "Newhaven Quay\tlies_on\tAlder Island\t" in printed

    assert "rule\tconfidence\tsupport\tfacts\nif " in printed and "; true for " in printed

    folder = tmp_path / "runs" / "tutorial"
    assert pd.read_csv(folder / "answers.csv")["query"].tolist() == [1, 1, 1, 2, 2, 2]
    assert len(pd.read_parquet(folder / "vectors/entities.parquet")) == 288
    added = pd.read_parquet(folder / "new-vectors/entities.parquet")
    assert added["label"].tolist() == ["Newhaven Quay"]
