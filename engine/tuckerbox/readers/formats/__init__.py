"""A reader for each format. It gives `Rows` for a table, and `Entries` for an array."""
