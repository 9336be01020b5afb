"""``report.html``: one small file that tells whether to trust a run."""
