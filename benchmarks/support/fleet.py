"""An endless stream of native events of about 900 bytes, cheap enough to make while measuring."""

import json
import random
import time
from itertools import count, islice

STEPS = 20


class Fleet:
    """`live` runs take turns. Each has a start, 20 tool calls, 5 model calls, a score, an end."""

    def __init__(self, seed, live=1000, services=10, tools=5):
        self._random = rng = random.Random(seed)
        self._words = [
            "".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(5000)
        ]
        self._scripts = [list(self._script(n % services, tools)) for n in range(max(400, services))]
        # Runs are at different points, so that starts and ends are spread evenly.
        self._runs = [self._run(skip=rng.randrange(len(self._scripts[0]))) for _ in range(live)]
        self._turns = self._take_turns()

    def batch(self, size, at=None, step=0.0):
        """Events `step` seconds apart, from `at` or else now."""
        at, events = at or time.time(), islice(self._turns, size)
        if not step:
            head = b'{"time":%.6f,' % at
            return b"[" + head + (b"," + head).join(events) + b"]"
        timed = (b'{"time":%.6f,%b' % (at + n * step, event) for n, event in enumerate(events))
        return b"[" + b",".join(timed) + b"]"

    def _take_turns(self):
        for turn in count():
            slot = turn % len(self._runs)
            event = next(self._runs[slot], None)
            if event is None:
                self._runs[slot] = self._run()
                event = next(self._runs[slot])
            yield event

    def _run(self, skip=0):
        run_id = b'"run_id":"%032x",' % self._random.getrandbits(128)
        return (run_id + rest for rest in self._random.choice(self._scripts)[skip:])

    def _text(self, words):
        return " ".join(self._random.choices(self._words, k=words))

    def _script(self, service, tools):
        rng = self._random
        events = [{"type": "run_started", "input": self._text(110)}]
        for step in range(STEPS):
            if step % 4 == 0:
                usage = {
                    "input_tokens": rng.randint(200, 2000),
                    "output_tokens": rng.randint(10, 200),
                }
                messages = {"input": self._text(80), "output": self._text(20)}
                took = rng.lognormvariate(6.5, 0.5)
                events.append(
                    {
                        "type": "model_call",
                        "model": "gpt-4o-mini",
                        "duration_ms": took,
                        **usage,
                        **messages,
                    }
                )
            events.append(
                {
                    "type": "tool_call",
                    "tool": f"tool_{rng.randrange(tools)}",
                    "args": {"query": self._text(4), "page": step},
                    "result": self._text(100),
                    "duration_ms": round(rng.lognormvariate(5, 1), 1),
                    **({"error": "timed out"} if rng.random() < 0.01 else {}),
                }
            )
        events.append({"type": "score", "name": "self_consistency", "value": rng.uniform(0.6, 1)})
        status = "failed" if rng.random() < 0.08 else "completed"
        events.append({"type": "run_finished", "status": status, "output": self._text(110)})
        identity = {"agent": f"agent-{service}", "release": "2027.1", "environment": "production"}
        for number, event in enumerate(events):
            yield json.dumps({"id": f"e{number}", **identity, **event}, separators=(",", ":"))[
                1:
            ].encode()
