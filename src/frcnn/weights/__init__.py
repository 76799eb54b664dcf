"""Where weights come from and go to: timm, model files and torchvision checkpoints."""
