"""Chat with any OpenAI-compatible endpoint, whatever its provider."""
