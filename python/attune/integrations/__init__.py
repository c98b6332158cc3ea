"""The back ends for Transformers, vLLM and SGLang, and what the two engines share."""
