"""The `predict` command's job: its rows, its journal, and its workers on a cluster."""
