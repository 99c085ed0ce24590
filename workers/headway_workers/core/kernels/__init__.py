"""Matrix products and activations for the specialized stacked models."""
