"""The board without a browser: its two callbacks, and ways to read what they answer."""

from urllib.parse import parse_qsl, urlsplit


def callback(http, output, given, value, **options):
    body = {
        "output": f"board.{output}",
        "outputs": {"id": "board", "property": output},
        "inputs": [{"id": "board", "property": given, "value": value}],
        "changedPropIds": [f"board.{given}"],
    }
    reply = http.post("/ui/_dash-update-component", json=body, **options)
    assert reply.status_code == 200, reply.text
    return reply.json()["response"]["board"][output]


def view(server, url="", token=None):
    request = {"url": url.partition("/ui/")[2] if url.startswith("/") else url}
    shown = callback(server.http, "view", "request", request, headers=_as(token))
    assert "failed to draw" not in str(shown), url
    return shown


def page(server, url="", token=None):
    return Part(view(server, url, token)["tree"])


def act(server, action, token=None, /, **fields):
    command = {"url": "", "action": action, "fields": fields}
    return callback(server.http, "outcome", "command", command, headers=_as(token))


def _as(token):
    return {"authorization": f"Bearer {token}"} if token else None


def parameters(url):
    return dict(parse_qsl(urlsplit(url).query))


class Part:
    def __init__(self, element):
        self.tag, self.props = element["tag"], element["props"]
        self._children = [Part(c) if isinstance(c, dict) else c for c in element["children"] if c]

    @property
    def text(self):
        pieces = (child if isinstance(child, str) else child.text for child in self._children)
        return " ".join(" ".join(pieces).split())

    def all(self, selector=""):
        tag, _, style = selector.partition(".")
        found = []
        for child in self._children:
            if isinstance(child, Part):
                styles = child.props.get("className", "").split()
                if tag in ("", child.tag) and (not style or style in styles):
                    found.append(child)
                found += child.all(selector)
        return found

    def one(self, selector):
        (found,) = self.all(selector)
        return found

    def named(self, label):
        (found,) = (part for part in self.all() if part.props.get("aria-label") == label)
        return found

    def link(self, text):
        return next(a.props["href"] for a in self.all("a") if a.text.startswith(text))

    @property
    def rows(self):
        """Each row of the tables in it, as a dict by heading."""
        return [
            dict(zip((th.text for th in table.all("th")), row.all("td"), strict=True))
            for table in self.all("table")
            for row in table.one("tbody").all("tr")
        ]

    @property
    def actions(self):
        return {form.props["data-action"] for form in self.all("form.action")}
