"""Model files and data, checked and turned into a Keras 3 model and batches."""
