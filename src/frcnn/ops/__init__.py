"""Pure tensor functions. Boxes are (..., 4) fp32 tensors of x1, y1, x2, y2."""
