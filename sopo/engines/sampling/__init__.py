"""Ids in, ids and logprobs out: our own sampler, and vLLM in the process or on servers."""
