"""`xworkmate.gateway.*`: the app's view of the OpenClaw gateway's control plane."""

from xwbridge.app.gateway.methods import GatewayMethods, owning_runtimes

__all__ = ["GatewayMethods", "owning_runtimes"]
