"""The back ends for vLLM and SGLang, and what they share."""
