"""One module for each label format. Each has `find` and `read`; those that can be written also have `write`."""

from frcnn.data.formats import coco, cvat, labelme, table, voc, yolo

READERS = {"voc": voc, "coco": coco, "cvat": cvat, "labelme": labelme, "yolo": yolo, "csv": table}  # the richest first
WRITERS = {"coco": coco, "voc": voc, "yolo": yolo}
