"""A model's pass over a pool, which saves its progress."""
