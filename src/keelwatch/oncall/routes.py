from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from keelwatch.access.callers import Operator, Reader
from keelwatch.api.queries import Page, RowId
from keelwatch.incidents.views import DeliveryView
from keelwatch.oncall.callbacks import CallbackLog, CallbackQuery, CallbackView
from keelwatch.oncall.channel_health import Channels, ChannelView, TestResult
from keelwatch.oncall.deliveries import Deliveries, DeliveryQuery
from keelwatch.oncall.doctor import Diagnosis, Doctor
from keelwatch.oncall.from_pagerduty import FromPagerDuty
from keelwatch.oncall.from_slack import FromSlack
from keelwatch.oncall.silences import NewSilence, SilenceQuery, Silences, SilenceView


def silence_routes(silences: Silences) -> APIRouter:
    routes = APIRouter(prefix="/v1/silences", tags=["Silences"])

    @routes.get("")
    def list_silences(
        caller: Reader, wanted: Annotated[SilenceQuery, Query()]
    ) -> Page[SilenceView]:
        return silences.search(caller.project_id, wanted)

    @routes.post("", status_code=201)
    def create_silence(caller: Operator, wanted: NewSilence) -> SilenceView:
        """It stops pages. Actions go on, and whoever was paged still gets the resolve."""
        return silences.create(caller, wanted)

    @routes.delete("/{silence_id}")
    def end_silence(caller: Operator, silence_id: RowId) -> SilenceView:
        """Safe to repeat. Incidents that it held back, and that are still open, are paged."""
        return silences.end(caller, silence_id)

    return routes


def channel_routes(channels: Channels, deliveries: Deliveries, doctor: Doctor) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["Channels"])

    @routes.get("/channels")
    def list_channels(caller: Reader) -> Page[ChannelView]:
        return Page(items=channels.list(caller.project_id), next=None)

    @routes.post("/channels/{name:path}/test")
    def test_channel(caller: Operator, name: str) -> TestResult:
        """Sends a real message and waits for the answer. On PagerDuty it triggers and resolves."""
        return channels.test(caller, name)

    @routes.get("/deliveries")
    def list_deliveries(
        caller: Reader, wanted: Annotated[DeliveryQuery, Query()]
    ) -> Page[DeliveryView]:
        return deliveries.search(caller.project_id, wanted)

    @routes.post("/deliveries/{delivery_id}/redeliver")
    def redeliver(caller: Operator, delivery_id: RowId) -> Page[DeliveryView]:
        """Answers with what was queued: the message, and the changes of state that followed it."""
        return Page(items=deliveries.redeliver(caller, delivery_id), next=None)

    @routes.get("/doctor")
    def run_doctor(caller: Operator) -> Diagnosis:
        """Checks everything between a failing agent and a person. It sends no message."""
        return doctor.examine(caller)

    return routes


def callback_routes(log: CallbackLog, pagerduty: FromPagerDuty, slack: FromSlack) -> APIRouter:
    routes = APIRouter(prefix="/v1/callbacks", tags=["Callbacks"])

    @routes.get("")
    def list_callbacks(
        caller: Reader, wanted: Annotated[CallbackQuery, Query()]
    ) -> Page[CallbackView]:
        """What came back from PagerDuty and Slack in the last week, and what became of it."""
        return log.search(caller.project_id, wanted)

    @routes.post(
        "/pagerduty", status_code=202, response_class=Response, openapi_extra={"security": []}
    )
    async def take_pagerduty_event(
        request: Request, x_pagerduty_signature: Annotated[str, Header()] = ""
    ) -> None:
        """The address of a V3 webhook subscription. A signature stands in for the token."""
        await run_in_threadpool(pagerduty.receive, x_pagerduty_signature, await request.body())

    @routes.post("/slack", response_class=Response, openapi_extra={"security": []})
    async def take_slack_interaction(
        request: Request,
        x_slack_request_timestamp: Annotated[str, Header()] = "",
        x_slack_signature: Annotated[str, Header()] = "",
    ) -> Response:
        """The request URL of a Slack app. A signature stands in for the token."""
        afterwards = await run_in_threadpool(
            slack.receive, x_slack_request_timestamp, x_slack_signature, await request.body()
        )
        return Response(background=BackgroundTask(afterwards) if afterwards else None)

    return routes
