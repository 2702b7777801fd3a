"""The Dash application: one component, a callback that draws a page and one that acts."""

import gzip
import re
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import flask
from dash import Dash, Input, Output
from dash.development.base_component import Component
from plotly.offline import get_plotlyjs, get_plotlyjs_version

from keelwatch.api.errors import RequestError
from keelwatch.dashboard import actions, export, site
from keelwatch.dashboard.backend import Backend
from keelwatch.dashboard.visit import Visit
from keelwatch.store.database import StoreUnavailableError

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title><link rel="icon" href="ROOTassets/logo.svg">{%css%}</head>
<body><noscript>The board needs JavaScript.</noscript>{%app_entry%}
<footer>{%config%}{%scripts%}{%renderer%}</footer></body>
</html>"""
_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval' {}; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
)
_WORTH_COMPRESSING = 1000
_GZIP = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
_UNUSED_SCRIPTS = re.compile(r'<script src="[^"]*/dash/(dcc|html|dash_table)/[^"]*"></script>')


class Board(Component):
    """Defined in `assets/board.js`. It sets `request` and `command`; callbacks set the answers."""

    _namespace, _type = "keelwatch", "Board"
    _prop_names: ClassVar = ["id", "root", "plotly", "request", "view", "command", "outcome"]  # type: ignore[misc]
    _valid_wildcard_attributes: ClassVar = []  # type: ignore[misc]


class _LeanDash(Dash):
    def interpolate_index(self, **parts: Any) -> str:  # type: ignore[override]
        parts["scripts"] = _UNUSED_SCRIPTS.sub("", parts["scripts"])
        return str(super().interpolate_index(**parts))  # type: ignore[no-untyped-call]


def create_application(backend: Backend) -> flask.Flask:
    root = f"{backend.links.prefix}/ui/"
    server = flask.Flask(__name__, static_folder=None)
    server.config["MAX_CONTENT_LENGTH"] = 2**20
    app = _LeanDash(
        __name__,
        server=server,  # type: ignore[arg-type]
        title="Keelwatch",
        update_title=None,
        index_string=_PAGE.replace("ROOT", root),
        assets_folder=str(Path(__file__).with_name("assets")),
        requests_pathname_prefix=root,
        routes_pathname_prefix="/",
        add_log_handler=False,
        shared_storage=None,
        enable_mcp=False,
    )
    plotly_path = f"plotly-{get_plotlyjs_version()}.min.js"
    app.layout = Board(id="board", root=root, plotly=f"{root}_scripts/{plotly_path}")  # type: ignore[no-untyped-call]

    def visit(url: object) -> Visit:
        return Visit.to(str(url), backend, flask.request.environ["asgi.scope"]["caller"])

    @app.callback(Output("board", "view"), Input("board", "request"), prevent_initial_call=True)
    def draw(request: dict[str, Any]) -> dict[str, Any]:
        return site.view(visit(request["url"])) | {"url": request["url"]}

    @app.callback(Output("board", "outcome"), Input("board", "command"), prevent_initial_call=True)
    def act(command: dict[str, Any]) -> dict[str, Any]:
        return actions.perform(visit(command["url"]), command["action"], command["fields"])

    @server.get("/export/<name>.csv")
    def download(name: str) -> flask.Response:
        pieces = export.as_csv(visit(f"?{flask.request.query_string.decode('latin-1')}"), name)
        disposition = {"Content-Disposition": f"attachment; filename=keelwatch-{name}.csv"}
        return flask.Response(pieces, mimetype="text/csv", headers=disposition)

    @server.get(f"/_scripts/{plotly_path}")
    def plotly_script() -> flask.Response:
        is_packed = flask.request.accept_encodings["gzip"]
        script, headers = (_plotly_gzipped(), _GZIP) if is_packed else (get_plotlyjs(), {})
        response = flask.Response(script, mimetype="text/javascript", headers=headers)
        response.cache_control.max_age = 365 * 86400
        return response

    @server.errorhandler(RequestError)
    def refuse(error: RequestError) -> tuple[dict[str, str], int]:
        return {"detail": str(error)}, error.status

    @server.errorhandler(StoreUnavailableError)
    def postpone(error: StoreUnavailableError) -> tuple[dict[str, str], int]:
        return {"detail": str(error)}, 503

    policy = _POLICY.format(" ".join(app.csp_hashes()))

    @server.after_request
    def finish(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = policy
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.setdefault("Cache-Control", "no-store")
        return _compressed(response)

    return server


def _compressed(response: flask.Response) -> flask.Response:
    """The scripts come to 5 MB, and a page's link is often opened on a phone."""
    is_large = (response.content_length or 0) >= _WORTH_COMPRESSING
    is_plain = not response.direct_passthrough and not response.content_encoding
    if is_large and is_plain and flask.request.accept_encodings["gzip"]:
        response.set_data(gzip.compress(response.get_data(), 1))
        response.headers.update(_GZIP)
    return response


@cache
def _plotly_gzipped() -> bytes:
    return gzip.compress(get_plotlyjs().encode(), 4)
