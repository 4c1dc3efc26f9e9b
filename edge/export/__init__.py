"""Keras model -> `.tflite` bytes that have been run and compared with it."""
