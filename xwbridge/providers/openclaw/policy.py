"""Whether an agent asks before it runs a command. On protocol 3 only the gateway's settings decide that."""

from msgspec import field

from xwbridge.providers.openclaw.shapes import Shape

HOW_TO_MAKE_IT_ASK = (
    "This OpenClaw release would run commands without asking. Upgrade it, or give it the setting"
    ' `tools.exec: {security: "allowlist", ask: "on-miss"}`, or set the provider\'s `approvals` to "allow"'
)


class _Exec(Shape):
    security: str = ""
    ask: str = ""


class _Tools(Shape):
    exec: _Exec = field(default_factory=_Exec)


class _Agent(Shape):
    id: str
    tools: _Tools = field(default_factory=_Tools)


class _Agents(Shape):
    each: list[_Agent] = field(default_factory=list, name="list")


class _Config(Shape):
    tools: _Tools = field(default_factory=_Tools)
    agents: _Agents = field(default_factory=_Agents)


class Policy(Shape):
    """The answer to `config.get`."""

    config: _Config = field(default_factory=_Config)

    def asks(self, agent_id: str) -> bool:
        own = next((a.tools.exec for a in self.config.agents.each if a.id.lower() == agent_id), _Exec())
        common = self.config.tools.exec
        return (own.security or common.security) in ("allowlist", "deny") or (
            own.ask or common.ask
        ) == "always"
