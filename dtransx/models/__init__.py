"""One small file per model. Each has a ``model`` function, and the ``RECIPES`` that suit it."""
