"""Training a LoRA that makes SmolVLM2 answer from detected sounds and transcripts."""
