"""Training. To learn how it works, read data.py, pipeline.py and step.py in that order."""
