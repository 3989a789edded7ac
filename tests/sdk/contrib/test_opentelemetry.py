from collections import Counter
from datetime import timedelta

import pytest
import temporalio.activity
import temporalio.client
import temporalio.contrib.opentelemetry
import temporalio.worker
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from temporalio.api.common.v1 import Payload

from perdure import activity, logs, workflow
from perdure.client import Client, Interceptor, OutboundInterceptor, WorkflowFailureError
from perdure.contrib import opentelemetry
from perdure.contrib.opentelemetry import TracingInterceptor
from perdure.exceptions import ApplicationError
from perdure.worker import Replayer, Worker
from tests.sdk.worker.stage import MINUTE, QUEUE, echo


class Traces:
    def __init__(self, **options):
        self.exporter, provider = InMemorySpanExporter(), TracerProvider(**options)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = provider.get_tracer("test")
        self.interceptor = TracingInterceptor(self.tracer)

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def named(self, name):
        (span,) = (span for span in self.spans if span.name == name)
        return span

    def tree(self):
        """How many spans there are of each name, under each parent."""
        names = {span.context.span_id: span.name for span in self.spans}
        return Counter((span.parent and names.get(span.parent.span_id), span.name) for span in self.spans)


@pytest.fixture
def traces():
    return Traces()


@activity.defn
def look_around() -> list[str]:
    return [baggage.get_baggage("customer"), logs.subject.get()()["trace_id"]]


@workflow.defn
class Child:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_local_activity(echo, "x", **MINUTE)


@workflow.defn
class Order:
    stumbles = 0

    @workflow.run
    async def run(self) -> list[str]:
        await workflow.execute_activity(echo, "x", **MINUTE)
        await workflow.sleep(timedelta(days=1))
        opentelemetry.workflow.completed_span("Rested")
        child = workflow.execute_child_workflow(Child.run)
        seen = workflow.start_activity(look_around, **MINUTE)
        if Order.stumbles:
            Order.stumbles -= 1
            child.close()
            raise RuntimeError("A bug")
        await child
        return await seen


@pytest.mark.parametrize("cached", [0, 100])
async def test_one_trace_has_each_span_once_through_replays_and_a_failed_task(stage, traces, cached, monkeypatch):
    monkeypatch.setattr(Order, "stumbles", 1)
    stage.reconfigure(interceptors=[traces.interceptor])
    async with stage.worker(Order, Child, activities=[echo, look_around], max_cached_workflows=cached):
        token = context.attach(baggage.set_baggage("customer", "ada"))
        handle = await stage.start(Order)
        context.detach(token)
        seen = await handle.result()
    await Replayer(workflows=[Order], interceptors=[traces.interceptor]).replay_workflow(await handle.fetch_history())

    assert traces.tree() == {
        (None, "StartWorkflow:Order"): 1,
        ("StartWorkflow:Order", "RunWorkflow:Order"): 1,
        ("StartWorkflow:Order", "Rested"): 1,
        ("StartWorkflow:Order", "StartActivity:echo"): 1,
        ("StartActivity:echo", "RunActivity:echo"): 1,
        ("StartWorkflow:Order", "StartActivity:look_around"): 1,
        ("StartActivity:look_around", "RunActivity:look_around"): 1,
        ("StartWorkflow:Order", "StartChildWorkflow:Child"): 1,
        ("StartChildWorkflow:Child", "RunWorkflow:Child"): 1,
        ("StartChildWorkflow:Child", "RunActivity:echo"): 1,
    }
    run = traces.named("RunWorkflow:Order")
    assert {span.context.trace_id for span in traces.spans} == {run.context.trace_id}
    assert seen == ["ada", trace.format_trace_id(run.context.trace_id)]
    assert run.attributes == {"temporalWorkflowID": handle.id, "temporalRunID": handle.result_run_id}
    assert (run.end_time - run.start_time) // (86_400 * 10**9) == 1
    assert run.status.is_ok


@workflow.defn
class Account:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    async def deposit(self) -> None:
        await workflow.execute_activity(echo, "x", **MINUTE)

    @workflow.query
    def balance(self) -> int:
        return 0

    @workflow.signal
    def renew(self) -> None:
        workflow.continue_as_new()

    @workflow.signal
    def close(self) -> None:
        raise ApplicationError("Overdrawn")


async def test_messages_are_linked_to_their_senders_and_a_continued_run_stays_in_its_trace(stage, traces):
    stage.reconfigure(interceptors=[traces.interceptor])
    async with stage.worker(Account, max_cached_workflows=0):
        handle = await stage.start(Account)
        await handle.execute_update(Account.deposit)
        await handle.query(Account.balance)
        first = stage.client.get_workflow_handle(handle.id, run_id=handle.result_run_id)
        await first.signal(Account.renew)
        await stage.event(first, "workflow_execution_continued_as_new")
        await handle.signal(Account.close)
        with pytest.raises(WorkflowFailureError):
            await handle.result()
    for handler, sender in (
        ("HandleUpdate:deposit", "StartWorkflowUpdate:deposit"),
        ("HandleSignal:close", "SignalWorkflow:close"),
    ):
        (link,) = traces.named(handler).links
        assert link.context.span_id == traces.named(sender).context.span_id
    assert traces.tree()["QueryWorkflow:balance", "HandleQuery:balance"] == 1
    assert traces.tree()["StartWorkflow:Account", "RunWorkflow:Account"] == 2
    statuses = [span.status.description for span in traces.spans if span.name == "RunWorkflow:Account"]
    assert statuses == [None, "ApplicationError: Overdrawn"]


class Garbling(Interceptor, OutboundInterceptor):
    def __init__(self):
        pass

    def intercept_client(self, next):
        self.next = next
        return self

    async def start_workflow(self, input):
        input.headers = {"_tracer-data": Payload(data=b'["\xff')}
        return await self.next.start_workflow(input)


@workflow.defn
class Relay:
    @workflow.run
    async def run(self, task_queue: str) -> None:
        for _ in range(2):
            await workflow.execute_activity("echo", "x", task_queue=task_queue, **MINUTE)


@pytest.mark.parametrize("starter", [[], [Garbling()]], ids=["no header", "a bad header"])
async def test_a_run_whose_starter_was_not_traced_still_has_one_trace(stage, traces, starter):
    stage.reconfigure(interceptors=starter)
    await stage.run(Relay, QUEUE, interceptors=[traces.interceptor], max_cached_workflows=0)
    assert len(traces.spans) == 5
    assert len({span.context.trace_id for span in traces.spans}) == 1


async def test_such_a_run_is_sampled_like_any_other(stage):
    traces = Traces(sampler=sampling.ParentBased(sampling.ALWAYS_OFF))
    await stage.run(Relay, QUEUE, interceptors=[traces.interceptor])
    assert not traces.spans


@temporalio.activity.defn(name="echo")
async def official_echo(text: str) -> str:
    return text


async def test_a_trace_crosses_to_and_from_the_official_sdk(server, traces):
    theirs = temporalio.contrib.opentelemetry.TracingInterceptor(traces.tracer)
    official = await temporalio.client.Client.connect(server.address, interceptors=[theirs])
    client = await Client.connect(server.url, interceptors=[traces.interceptor])
    async with (
        Worker(client, task_queue=QUEUE, workflows=[Relay]),
        temporalio.worker.Worker(official, task_queue="official", activities=[official_echo]),
    ):
        await official.execute_workflow("Relay", "official", id="relay", task_queue=QUEUE)
    await client.close()
    assert traces.tree() == {
        (None, "StartWorkflow:Relay"): 1,
        ("StartWorkflow:Relay", "RunWorkflow:Relay"): 1,
        ("StartWorkflow:Relay", "StartActivity:echo"): 2,
        ("StartActivity:echo", "RunActivity:echo"): 2,
    }
