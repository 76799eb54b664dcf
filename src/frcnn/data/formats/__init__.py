"""One module for each label format. Each has `find` and `read`; those that can be written also have `write`."""

from frcnn.data.formats import voc

READERS = {"voc": voc}  # the richest first
