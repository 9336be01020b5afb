"""Models whose layers run on PyTorch. Start at ``model.py``, which says what one declares.

That file alone may be imported without PyTorch. The others are imported when a network is needed.
"""
