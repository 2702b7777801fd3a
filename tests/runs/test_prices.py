import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from keelwatch.runs.events import ModelCall
from keelwatch.runs.prices import Prices
from tests.support.events import event

AT = datetime(2027, 1, 1, 18, tzinfo=UTC)


def cost(model, provider=None, **tokens):
    call = ModelCall(run_id="r", model=model, provider=provider, **tokens)
    return Prices().cost_of(call, AT.timestamp())


def test_every_bundled_price_agrees_with_the_librarys_own_arithmetic():
    rng, compared = random.Random(1), 0
    for provider in providers:
        for model in provider.models:
            prompt = rng.choice([900, 200_000, 200_001, 700_000])
            tokens = {
                "input_tokens": prompt,
                "output_tokens": rng.randrange(5000),
                "cache_read_tokens": rng.randrange(prompt // 2),
                "cache_write_tokens": rng.randrange(prompt // 2),
            }
            if (ours := cost(model.id, provider.id, **tokens)) is None:
                continue
            try:
                theirs = calc_price(
                    Usage(**tokens), model.id, provider_id=provider.id, genai_request_timestamp=AT
                )
            except LookupError:
                continue
            assert ours == pytest.approx(float(theirs.total_price)), (provider.id, model.id)
            compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("GPT-4o-mini-2024-07-18", None),
        ("gpt-4o-mini", "gcp.gemini"),
        ("gpt-4o-mini", "strands-agents"),
        ("openai/gpt-4o-mini", None),
        ("openai:gpt-4o-mini", None),
    ],
)
def test_a_model_is_found_however_a_framework_names_it(model, provider):
    assert cost(model, provider, input_tokens=10**6) == pytest.approx(0.15)


def test_a_bedrock_id_needs_no_provider():
    model = "us.anthropic.claude-sonnet-4-20250514-v1:0"
    assert cost(model, "strands-agents", input_tokens=1000) == cost(model, "aws", input_tokens=1000)
    assert cost(model, "aws", input_tokens=1000) > 0


def test_unknown_is_not_zero():
    assert cost("our-own-model", input_tokens=100) is None
    assert cost("gpt-4o-mini") is None


def test_the_server_prices_calls_that_bring_no_cost(start):
    server = start(
        "prices:\n  Own-*: {input: 2, output: 10, cache_read: 1}\n  gpt-4o: {input: 0, output: 0}"
    )
    tokens = {"input_tokens": 10**6, "output_tokens": 10**5, "cache_read_tokens": 5 * 10**5}
    models = {"own-7b": 2.5, "gpt-4o": 0, "gpt-4o-mini": 0.1725, "mystery": None}
    models["gpt-4o-2024-08-06"] = 0
    server.send([event("model_call", model, model=model, **tokens) for model in models])
    server.send([event("model_call", "given", model="own-7b", cost_usd=9, **tokens)])
    assert {r["run_id"]: r["cost_usd"] for r in server.every("/v1/runs")} == models | {"given": 9}
