"""`xworkmate.gateway.*`: the app's view of the OpenClaw gateway's control plane."""

from xwbridge.app.gateway.methods import GatewayMethods

__all__ = ["GatewayMethods"]
