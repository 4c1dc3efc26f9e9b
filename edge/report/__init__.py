"""Views of a result. Each takes the plain data that `--json` prints."""

# Raise this, and add a migration, when a key of report.json is removed or changes its meaning.
FORMAT_VERSION = 1
OUTPUT_FILES = ("model.tflite", "nearest.tflite", "model.keras", "report.json", "report.html")
