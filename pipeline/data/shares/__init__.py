"""A pass over the data in which several processes each read some parts of the files.

The parts depend on the files alone, and their results are merged in file order. So rows, splits, statistics and
messages are the same for any number of processes.
"""
