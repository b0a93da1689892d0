"""A pass over the data in which several processes each read a share of the files.

The main process takes their results in file order. So rows, splits, statistics and messages are those of one process.
"""
