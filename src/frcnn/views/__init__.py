"""Pictures for people to look at. Nothing here imports torch."""
