"""Where the transcoder reports. Each report ends one attempt of the activity `transcode`."""

from aiohttp import web
from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel, ValidationError

from perdure.client import Client, RPCError, RPCStatusCode
from perdure.exceptions import ApplicationError


class Report(BaseModel):
    ticket: bytes
    stream: str | None = None
    error: str = "The transcoder gave no reason."


def make_app(client: Client, cipher: Fernet) -> web.Application:
    async def take_report(request: web.Request) -> web.Response:
        try:
            report = Report.model_validate_json(await request.read())
            attempt = client.get_async_activity_handle(task_token=cipher.decrypt(report.ticket))
            await (attempt.complete(report.stream) if report.stream else attempt.fail(ApplicationError(report.error)))
        except ValidationError:
            raise web.HTTPBadRequest(text="A report has a ticket, and a stream or an error.") from None
        except InvalidToken:
            raise web.HTTPForbidden(text="That ticket is not ours.") from None
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise web.HTTPGone(text="That job has been reported already, or has timed out.") from None
            raise
        return web.Response(status=204)

    app = web.Application()
    app.router.add_post("/reports", take_report)
    return app
