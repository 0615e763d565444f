"""How parameters follow the columns of a file, and how subjects differ."""
