"""Each part takes a `Bench`, measures, checks the output and records its figures."""
