"""Errors as failures, even when the failure converter is what is broken."""

from temporalio.api.failure.v1 import Failure

from perdure.converter.conversion import Conversion


def describe_failure(conversion: Conversion, error: BaseException, excuse: str) -> Failure:
    failure = Failure()
    try:
        conversion.write_failure(error, failure)
    except Exception as unconvertible:
        return plain_failure(f"{excuse}: {unconvertible}")
    return failure


def plain_failure(message: str, *, non_retryable: bool = False) -> Failure:
    """Holds no payload, so it needs neither a converter nor a codec."""
    failure = Failure(message=message)
    failure.application_failure_info.non_retryable = non_retryable
    return failure


async def sealed(conversion: Conversion, failure: Failure) -> Failure:
    try:
        await conversion.seal(failure)
    except Exception as error:
        return plain_failure(f"The codec could not encode a failure: {error}")
    return failure
