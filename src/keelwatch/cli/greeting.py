"""What start-up prints: exactly what to open, and what to paste."""

import logging
import shlex

from keelwatch import __version__
from keelwatch.server import Server

log = logging.getLogger(__name__)

_LINK_LIFETIME = 3600.0
_FIRST_EVENT = (
    '{"run_id": "hello", "agent": "my-agent", "type": "run_finished", "status": "completed"}'
)


def greet(server: Server) -> None:
    if server.settings.log_format == "text":
        print(greeting(server), flush=True)
        return
    # A structured log is shipped elsewhere, so it gets no secret.
    kept_in = server.first_tokens.admin_file or "KEELWATCH_ADMIN_TOKEN"
    log.info(
        "Keelwatch %s is ready at %s (admin token: %s)", __version__, server.links.base, kept_in
    )


def greeting(server: Server) -> str:
    config, tokens, base = server.config, server.first_tokens, server.links.base
    rules = config.main
    source = f"from {config.path}" if "incidents" in rules.model_fields_set else "built in"
    channels = ", ".join(rules.channels) or "none, so incidents show only on the board"
    lines = [
        f"Keelwatch {__version__} is ready at {base}",
        f"  Rules:     {len(rules.incidents)}, {source}",
        f"  Channels:  {channels}",
        "",
    ]
    if tokens.admin_file is None:
        lines += [f"Sign in at {server.links.board} with KEELWATCH_ADMIN_TOKEN.", ""]
        return "\n".join(lines)

    lines += ["Open the board (this link works for an hour):", f"  {sign_in_link(server)}", ""]
    # Tokens are printed once only, so that they are not in the log of every restart.
    if tokens.agent:
        lines += [f"Your admin token, also kept in {tokens.admin_file}:", f"  {tokens.admin}", ""]
    else:
        lines += [f"Your admin token is in {tokens.admin_file}", ""]
    agent_file = shlex.quote(str(tokens.admin_file.with_name("agent-token")))
    agent_token = tokens.agent or f"$(cat {agent_file})"
    lines += [
        "Paste this where your agent runs:",
        f"  export KEELWATCH_URL={base}",
        f"  export KEELWATCH_TOKEN={agent_token}",
        "",
        "Then send a first event:",
        '  curl "$KEELWATCH_URL/v1/events" -H "Authorization: Bearer $KEELWATCH_TOKEN" \\',
        f"    -d '{_FIRST_EVENT}'",
        "",
    ]
    return "\n".join(lines)


def sign_in_link(server: Server) -> str:
    admin = server.tokens.check(server.first_tokens.admin)
    assert admin is not None, "bootstrap has just stored this token"
    return f"{server.links.board}sign-in?code={server.tokens.open_session(admin, _LINK_LIFETIME)}"
