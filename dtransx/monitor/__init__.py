"""Watching a run: progress, its log and history, the dashboard page and the report."""
