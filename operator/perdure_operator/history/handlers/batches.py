"""The calls on batch operations."""

from temporalio.api.enums.v1 import ResourceExhaustedCause
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine import batches
from perdure_operator.engine.errors import AlreadyExists, ResourceExhausted
from perdure_operator.history import codec, pages
from perdure_operator.history.batches import targets
from perdure_operator.history.calls import Call, Outcome
from perdure_operator.history.namespace import Namespace

MOST_RUNNING = 10


def start(namespace: Namespace, request: api.StartBatchOperationRequest, call: Call) -> Outcome:
    jobs = namespace.batches.by_id
    if earlier := jobs.get(request.job_id):
        if earlier.order.request == request:  # It has no request id, so its sameness is what marks one sent again.
            return api.StartBatchOperationResponse()
        raise AlreadyExists(
            f"Another batch operation has the job id {request.job_id!r}.", WorkflowExecutionAlreadyStartedFailure()
        )
    batches.check(namespace.context, request)
    order = batches.Order(request, namespace.context.new_id())
    if request.visibility_query.strip():
        targets.condition_of(namespace, order)
    if sum(job.progress.state == batches.RUNNING for job in jobs.values()) >= MOST_RUNNING:
        raise ResourceExhausted(
            f"A namespace may run {MOST_RUNNING} batch operations at once. Wait for one to end, or stop one.",
            ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT,
        )
    namespace.batches.start(order)
    return api.StartBatchOperationResponse()


def stop(namespace: Namespace, request: api.StopBatchOperationRequest, call: Call) -> Outcome:
    namespace.batches.get(request.job_id).close(batches.FAILED)
    return api.StopBatchOperationResponse()


def describe(namespace: Namespace, request: api.DescribeBatchOperationRequest, call: Call) -> Outcome:
    job = namespace.batches.get(request.job_id)
    return batches.description(job.order, job.progress)


def list_all(namespace: Namespace, request: api.ListBatchOperationsRequest, call: Call) -> Outcome:
    """The newest first."""
    jobs = {(job.progress.started_at, job_id): job for job_id, job in namespace.batches.by_id.items()}
    after = pages.read_token(request.next_page_token, tuple[int, str]) if request.next_page_token else None
    places = sorted((place for place in jobs if after is None or place < after), reverse=True)
    size = namespace.context.limits.page(request.page_size)
    return api.ListBatchOperationsResponse(
        operation_info=[batches.summary(jobs[place].order, jobs[place].progress) for place in places[:size]],
        next_page_token=codec.encode(places[size - 1]) if len(places) > size else b"",
    )
