"""What a search tries, remembers and writes. ``pipeline/search.py`` drives it."""
