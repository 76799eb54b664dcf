"""Datasets as labelling tools save them: reading, checking, splitting and converting. Nothing here imports torch."""

from frcnn.data.dataset import Dataset, Problem, Sample
from frcnn.data.reading import read_dataset
from frcnn.data.writing import write_dataset

__all__ = ["Dataset", "Problem", "Sample", "read_dataset", "write_dataset"]
