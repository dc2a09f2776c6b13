"""A generated world of furniture, written in the formats of the real datasets."""
