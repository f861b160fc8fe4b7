"""Meters, the sampler and the measuring protocol."""
