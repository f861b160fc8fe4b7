"""Losses, the teaching loop and its methods."""
