"""Episodes, rewards, packing and the loss. Nothing here loads a model."""
