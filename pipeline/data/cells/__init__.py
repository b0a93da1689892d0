"""Cells, as any format has them, to packed raw columns. What is wrong with a row is raised as a `CellError`."""
