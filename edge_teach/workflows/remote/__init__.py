"""Installing on a board, running there, and the files that travel."""
