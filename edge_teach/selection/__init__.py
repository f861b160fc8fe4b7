"""Scoring a pool."""
