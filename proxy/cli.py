"""The command line. Each command imports what it needs as it runs, so `serve` starts small."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, get_args

import click
from click.core import ParameterSource

from proxy.config.checking import ConfigError
from proxy.config.layers import rules_from_flags
from proxy.config.loading import Source
from proxy.config.schema import ServerTable
from proxy.core.clients import BRIDGED_APIS
from proxy.core.servers.policy import BridgeMode
from proxy.core.servers.profiles import PROFILES
from proxy.core.text.jsonio import Json
from proxy.core.text.printable import printable

_Command = Callable[..., None]
_FILE = click.Path(path_type=Path)


class CommandError(click.ClickException):
    """A command cannot run as it was given."""

    exit_code = 2

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"ssefix: {printable(self.message)}", file, err=True)


class _Commands(click.Group):
    """Turns a command's errors into messages and exit statuses."""

    def invoke(self, ctx: click.Context) -> Any:
        # Kubernetes sets this for a Service named ssefix.
        if os.environ.get("SSEFIX_PORT", "").startswith("tcp://"):
            del os.environ["SSEFIX_PORT"]
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise CommandError(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(130)  # click's own status, 1, is the doctor's "faults found"


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="ssefix")
def main() -> None:
    """Repairs the streams of OpenAI-compatible servers in flight, and mends the requests that they
    refuse.
    """


def _serve_option(flag: str, **details: Any) -> Callable[[_Command], _Command]:
    variable = "SSEFIX_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, **details)


def _read_rules(_context: click.Context, _option: click.Parameter, flags: tuple[str, ...]) -> Json:
    return rules_from_flags([os.environ.get("SSEFIX_RULES", ""), *flags])


_rule_option = click.option(
    "--rule",
    "rules",
    multiple=True,
    callback=_read_rules,
    metavar="NAME[=false]",
    help=(
        "Turn a rule on or off, or set NAME.OPTION=VALUE."
        " It can be repeated, and adds to SSEFIX_RULES."
    ),
)


def _bridge_options(command: _Command) -> _Command:
    for name, api in reversed(BRIDGED_APIS.items()):
        description = (
            f"Serve {api.own_route} from the chat stream, or from the server's own route."
            " The default is auto."
        )
        modes = click.Choice(get_args(BridgeMode))
        command = _serve_option(f"--{name}", type=modes, help=description)(command)
    return command


@main.command()
@_serve_option(
    "--upstream", metavar="URL", help="The server to repair, such as http://localhost:8080."
)
@_serve_option("--config", type=_FILE, metavar="FILE", help="A TOML config.")
@_serve_option(
    "--profile", metavar="NAME", help=f"One of {', '.join(PROFILES)}. The default is auto."
)
@_rule_option
@_bridge_options
@_serve_option("--host", help="The address to listen on. The default is 127.0.0.1.")
@_serve_option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="The default is 8787.")
@_serve_option("--log-format", type=click.Choice(["text", "json"]), help="The default is text.")
@_serve_option(
    "--inspect", is_flag=True, default=None, help="Serve a page of recent requests at /_ssefix/."
)
@_serve_option(
    "--record", type=_FILE, metavar="DIR", help="Save each exchange there, prompts included."
)
@_serve_option(
    "--record-only",
    type=click.Choice(["all", "faults"]),
    help="faults: those with a repair, mend, hint, fallback or failure.",
)
@_serve_option(
    "--record-max-mb",
    type=float,
    metavar="MB",
    help="Delete the oldest beyond this. The default is 500.",
)
@click.pass_context
def serve(context: click.Context, /, **_options: Any) -> None:
    """Run the proxy. Flags beat variables, which beat the file."""
    from proxy.serving import server

    if not context.params["upstream"] and not context.params["config"]:
        raise CommandError(
            "name a server with --upstream URL (or SSEFIX_UPSTREAM), or a config with --config FILE"
        )
    server.run(server.serve(_source_of(context)))


def source_from_variables() -> Source:
    """What `serve` would take without any flag. The address is another server's business."""
    options = [option for option in serve.params if option.name not in ("host", "port")]
    try:
        context = click.Command("serve", params=options).make_context("serve", args=[])
    except click.ClickException as error:
        raise ConfigError(error.format_message()) from None
    if not context.params["upstream"] and not context.params["config"]:
        raise ConfigError("give upstream= or config=, or set SSEFIX_UPSTREAM or SSEFIX_CONFIG")
    return _source_of(context)


def _source_of(context: click.Context) -> Source:
    """From the options of `serve`."""
    options = dict(context.params)
    file = options.pop("config")
    url = options.pop("upstream")
    if _is_flag(context, "config") and not _is_flag(context, "upstream"):
        url = None
    upstreams = {key: options.pop(key) for key in ("profile", "rules", *BRIDGED_APIS)}
    server = {key: value for key, value in options.items() if value is not None}
    if "record" in server:
        server["record"] = str(server["record"].expanduser().absolute())
    return Source(file, url, server, upstreams)


def _is_flag(context: click.Context, option: str) -> bool:
    return context.get_parameter_source(option) is ParameterSource.COMMANDLINE


@main.command()
@click.argument("file", type=_FILE)
@_rule_option
@_serve_option("--profile", metavar="NAME", help="As for serve.")
def check(file: Path, rules: Json, profile: str | None) -> None:
    """Validate a config, and print each upstream's effective rules."""
    from proxy.commands.listing import describe_config

    source = Source(file, upstreams={"profile": profile, "rules": rules})
    click.echo(describe_config(source.load()))


@main.command()
@click.argument("name", required=False)
def rules(name: str | None) -> None:
    """List the rules, mends and profiles, or print the page of one rule or mend."""
    from proxy.commands.listing import page_of, print_rules

    if name:
        click.echo(page_of(name))
    else:
        print_rules()


@main.command()
@click.option("--serve", "stay", is_flag=True, help="Stay up afterwards, to try your own client.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The default with --serve is 8787.",
)
def demo(stay: bool, port: int | None) -> None:
    """Show four common faults, before and after, on built-in stand-ins."""
    from proxy.commands.demo import run_demo
    from proxy.serving.server import run

    if port is None:
        port = ServerTable().port if stay else 0
    sys.exit(run(run_demo(stay, port)))


@main.command()
@click.argument("url")
@click.option(
    "--model", metavar="NAME", help="The default is the first chat model that the server lists."
)
@click.option(
    "--api-key",
    metavar="KEY",
    envvar="SSEFIX_UPSTREAM_KEY",
    show_envvar=True,
    help="The server's key.",
)
@click.option(
    "--write", type=_FILE, metavar="FILE", help="Save the config that repairs this server."
)
@click.option("--force", is_flag=True, help="Let --write replace a file.")
@click.option(
    "--timeout",
    type=click.FloatRange(0.1, 86400),
    default=120.0,
    metavar="SECONDS",
    help="For each probe. The default is 120.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def doctor(**options: Any) -> None:
    """Probe a server, name its faults, and work out the config that repairs them.

    The exit status is 0 for a healthy server, 1 if faults were found, and 2 if it could not be
    probed.
    """
    from proxy.commands.doctor.command import run_doctor

    sys.exit(run_doctor(**options))


@main.command()
@click.argument("file", default="-")
@click.option("--profile", metavar="NAME", help="In place of the recorded one.")
@click.option("--config", type=_FILE, metavar="FILE", help="Take the rules from this config.")
@_rule_option
@click.option("--upstream", metavar="NAME", help="Which of the config's upstreams.")
@click.option(
    "--request",
    type=_FILE,
    metavar="FILE",
    help="The request's JSON, for curl output: it names tools and stops.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--raw", is_flag=True, help="Print only the repaired stream.")
def replay(**options: Any) -> None:
    """Run a recording, or the output of curl -N or curl -i, through the rules, offline.

    Without FILE, or with -, it reads standard input.
    """
    from proxy.commands.replay import run_replay

    run_replay(**options)
