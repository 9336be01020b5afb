"""The validated, frozen settings."""
