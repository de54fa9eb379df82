"""The OpenClaw gateway, protocols 3 and 4, as an operator client."""

from xwbridge.providers.openclaw.provider import OpenClawProvider

__all__ = ["OpenClawProvider"]
