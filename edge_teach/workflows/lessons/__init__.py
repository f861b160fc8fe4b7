"""What all teaching shares: running the loop, its result, and lesson.npz."""
