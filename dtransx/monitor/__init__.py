"""Watching a run: its progress on the terminal, its log and history, its live page and its report.

A run tells its ``Monitor`` (``progress``) what happens, which passes it on::

    stages, messages, warnings  -> terminal, log (the file), dashboard (the live page)
    training's Status           -> terminal (a bar), log (now and then), dashboard

The run adds each round to its ``history``, which writes history.csv and gives the curves to the
dashboard and, at the end, to the ``report``. Both are drawn by ``pages``, from ``templates/``,
and show ``labels`` as text.
"""
