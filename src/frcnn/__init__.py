"""A Faster R-CNN object detector."""
