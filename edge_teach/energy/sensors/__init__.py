"""One file for each kind of sensor. Each has ``find(root)``, which yields Rails and Faults."""
