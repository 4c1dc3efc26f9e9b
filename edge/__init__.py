"""Turn a trained Keras 3 model into a small, fast, verified `.tflite` file."""
