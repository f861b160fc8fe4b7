"""The run record, its folder and its views."""
