"""A stand-in for the model behind a verifier or a judge."""

from tests.support.loopback import Loopback


class ChatModel(Loopback):
    """An OpenAI-compatible endpoint. `reply` turns a prompt into text, or into a status."""

    def __init__(self, key=None):
        super().__init__()
        self.prompts, self._key = [], key
        self.options = ("--model-url", f"{self.address}/v1", "--model", "judge")

    def answer(self, call):
        if call.path != "/v1/chat/completions" or call.json["model"] != "judge":
            return 404
        if self._key and call.headers.get("authorization") != f"Bearer {self._key}":
            return 401
        self.prompts.append(call.json["messages"][0]["content"])
        reply = self.reply(self.prompts[-1])
        return (
            reply
            if isinstance(reply, int)
            else (200, {"choices": [{"message": {"content": reply}}]})
        )
