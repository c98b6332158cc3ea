"""The back end for Hugging Face Transformers, which `attune.transformers` registers."""
