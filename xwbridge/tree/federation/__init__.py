"""Other gateways' trees, mounted in this one. Nothing that they answer is trusted."""
