"""The `xwbridge` command. A subcommand's module is imported only when it runs, so `--help` is quick."""

from importlib import import_module

import click

from xwbridge import __version__

#: By name: the `click` command, as `module:attribute` under this package, and its line in `--help`.
COMMANDS = {
    "ask": ("turns.commands:ask", "Give an agent a task, and stream its answer."),
    "sessions": ("turns.commands:sessions", "List, cancel or close sessions."),
    "attach": ("turns.commands:attach", "Follow a session's turn to its end."),
    "tree": ("browse:tree", "Outline the tool tree."),
    "help": ("browse:help_", "Describe a node, or a command and its arguments."),
    "search": ("browse:search", "Find tools."),
    "call": ("call:call", "Call a tool."),
    "mount": ("mount:mount", "Add an MCP server or an OpenAPI document to the tree."),
    "unmount": ("mount:unmount", "Remove a node from the tree."),
    "key": ("keys:key", "Issue, list and revoke keys."),
    "secret": ("keys:secret", "Keep the credentials of upstreams."),
    "store": ("store:store", "Upload and download files."),
    "doctor": ("doctor:doctor", "Find what is wrong, and say how to fix it."),
    "device": ("device.command:device", "Connect this machine to a bridge, as a device."),
    "executor": ("executor.command:executor", "Carry out the jobs of system/deployment on this machine."),
    "pair": ("pair:pair", "Print the token for setting up or recovering the daemon."),
    "backup": ("backup.commands:backup", "Save the embedded database, the files and the keys."),
    "restore": ("backup.commands:restore", "Unpack a backup into a new data directory."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
        return command

    def invoke(self, ctx: click.Context) -> object:
        from xwbridge.cli.failure import reported  # Not for --help.

        with reported(ctx):
            return super().invoke(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="xwbridge")
def main() -> None:
    """Coding agents and tools behind one address. The daemon itself runs as `twistd xwbridge`."""
