"""The measuring behind bench."""
