"""The distributed merging executor: frequency weights, and the delayed reduce."""
