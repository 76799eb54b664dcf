"""Faster R-CNN (Ren, He, Girshick and Sun, 2015). Start reading at `faster_rcnn.py`.

Shapes: N images; C channels; H×W cells in a map; A anchors; R regions of interest (RoIs); G objects; K classes.
"""
