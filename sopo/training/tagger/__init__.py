"""Training a token tagger, which is an encoder that learns from labels alone."""
