"""A linear student: its rows, its problem, and its weights on the way in and out."""
