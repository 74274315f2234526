"""Models on the Hugging Face Hub, and the cache that holds them."""
