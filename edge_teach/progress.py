"""How a long job tells its caller where it is."""

from typing import Callable, Optional

Progress = Callable[[str, int, Optional[int]], None]  # stage, done, total
Say = Callable[[str], None]  # is told each stage as it starts
