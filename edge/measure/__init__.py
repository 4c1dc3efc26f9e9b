"""Running models and files, and scoring what they return. Work on a `.tflite` needs no TensorFlow."""

METRICS = ("balanced_accuracy", "accuracy", "rmse", "mae", "agreement")
