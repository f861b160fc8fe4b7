"""Test accuracies from Tables 1 and 4 of Transition Machine Teaching, at 20, 40 and 60% kept."""

KEPT = (0.2, 0.4, 0.6)
METHODS = ("random", "imt", "nimt", "paper-count")  # its UMT, IMT, NIMT and Transition MT
_TABLES = {
    ("mnist", "flips10"): "97.93 97.23 98.47 99.31  98.10 97.40 98.63 99.49  98.42 98.31 98.45 99.56",
    ("mnist", "flips20"): "95.08 90.54 96.94 99.32  96.41 95.61 97.27 99.54  96.73 96.45 97.01 99.68",
    ("mnist", "flips40"): "82.12 81.62 86.43 99.32  83.04 82.53 87.64 99.59  83.45 83.60 86.06 99.54",
    ("mnist", "imbalance"): "94.77 98.39 98.36 98.78  97.82 98.79 98.84 98.91  98.32 98.93 98.86 99.11",
    ("cifar10", "flips10"): "81.55 81.86 81.96 86.64  85.80 86.47 87.55 91.59  88.19 88.25 89.58 93.14",
    ("cifar10", "flips20"): "74.58 74.75 75.01 87.51  79.73 80.13 81.73 91.91  81.70 81.69 84.34 93.45",
    ("cifar10", "flips40"): "54.59 54.77 55.97 87.53  62.94 62.57 63.61 91.75  64.58 63.19 66.83 93.49",
    ("cifar10", "imbalance"): "74.61 73.53 70.04 80.67  80.78 84.69 82.06 84.89  83.89 84.71 84.92 86.50",
}


def figure(name, noise, keep, method):
    """As printed, or None where the paper has none."""
    if (name, noise) not in _TABLES or keep not in KEPT or method not in METHODS:
        return None
    return _TABLES[name, noise].split()[KEPT.index(keep) * len(METHODS) + METHODS.index(method)]
