"""The model in training: its forward pass, DeepSpeed and LoRA."""
