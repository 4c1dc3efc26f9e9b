"""Training methods that Keras 3 lacks, used through `model.fit`."""
