"""SmolVLM2's language model, on ONNX Runtime and in torch."""
