"""Folders, arrays and Datasets as one image collection; named data sets; mixtures."""
