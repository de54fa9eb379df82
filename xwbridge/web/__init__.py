"""The front door: limits, authentication, and the resources of both protocols."""
