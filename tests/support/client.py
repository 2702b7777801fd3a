"""The API as tests call it."""

import httpx

ADMIN_TOKEN = "test-admin-token"


class Client:
    def connect(self, url, token=ADMIN_TOKEN):
        self.url = url
        headers = {"authorization": f"Bearer {token}"}
        self.http = httpx.Client(
            base_url=url, headers=headers, timeout=60, trust_env=False, verify=False
        )

    def send(self, events, **params):
        reply = self.http.post("/v1/events", json=events, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def get(self, path, **params):
        reply = self.http.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def post(self, path, body=None):
        reply = self.http.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def every(self, path, **params):
        page = self.get(path, **params)
        items = page["items"]
        while page["next"]:
            page = self.get(path, **params, cursor=page["next"])
            items += page["items"]
        return items

    def run(self, run_id="r"):
        return self.get(f"/v1/runs/{run_id}")

    def incidents(self, **params):
        return self.every("/v1/incidents", **params)

    def summary(self, **params):
        return self.get("/v1/summary", **params)

    def using(self, token):
        """The same server, as the holder of another token."""
        other = Client()
        other.connect(self.url, token)
        return other

    def token(self, role):
        return self.post("/v1/tokens", {"name": f"a {role}", "role": role})["token"]
