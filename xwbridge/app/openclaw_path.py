"""`/gateway/openclaw`: tasks for the gateway, and nothing else."""

from msgspec import structs

from xwbridge.app.peer import AppPeer
from xwbridge.app.tasks import Tasks
from xwbridge.wire.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Call, Handler, Handlers, RpcError
from xwbridge.wire.tasks import Routing, Short, TaskParams


class OpenClawParams(TaskParams, kw_only=True):
    requested_execution_target: Short | None = None
    preferred_gateway_provider_id: Short | None = None
    gateway_provider_id: Short | None = None
    gateway_provider: Short | None = None


class OpenClawPeer(AppPeer):
    def unknown_method(self, method: str) -> RpcError:
        return RpcError(METHOD_NOT_FOUND, f"OPENCLAW_GATEWAY_METHOD_NOT_ALLOWED: {method[:200]}")


def openclaw_methods(tasks: Tasks) -> Handlers:
    def run(params: OpenClawParams, call: Call) -> object:
        routing = params.routing or Routing()
        _refuse_conflicts(params, routing)
        params.mode = None
        params.routing = structs.replace(
            routing, explicit_execution_target="gateway", preferred_gateway_provider_id="openclaw"
        )
        return tasks.run(params, call)

    return dict.fromkeys(tasks.handlers, Handler(OpenClawParams, run))


def _refuse_conflicts(params: OpenClawParams, routing: Routing) -> None:
    fields = [
        ("multiAgent", "true" if params.multi_agent else "", ""),
        ("provider", params.provider, ""),
        ("routing.explicitProviderId", routing.explicit_provider_id, ""),
        ("executionTarget", params.execution_target, "gateway"),
        ("requestedExecutionTarget", params.requested_execution_target, "gateway"),
        ("routing.explicitExecutionTarget", routing.explicit_execution_target, "gateway"),
    ]
    for prefix, holder in (("", params), ("routing.", routing)):
        fields += [
            (f"{prefix}preferredGatewayProviderId", holder.preferred_gateway_provider_id, "openclaw"),
            (f"{prefix}gatewayProviderId", holder.gateway_provider_id, "openclaw"),
            (f"{prefix}gatewayProvider", holder.gateway_provider, "openclaw"),
        ]
    for name, value, allowed in fields:
        if (value or "").strip().lower() not in ("", allowed):
            rule = f"must be {allowed}" if allowed else "cannot be set"
            raise RpcError(INVALID_PARAMS, f"OPENCLAW_GATEWAY_CONFLICT: {name} {rule} on this path")
