"""Scoring a pool, and choosing the rows that are worth training on."""
