"""The HTTP endpoints."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import orjson
from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline.data.drift import Flag
from pipeline.data.errors import listing
from pipeline.runtime.answers import to_json
from pipeline.runtime.packed import Arrays
from pipeline.runtime.session import Session
from pipeline.serving import openapi, protocol
from pipeline.serving.batcher import Batcher
from pipeline.serving.forecast_requests import answer_forecast
from pipeline.serving.forecasts import Forecaster
from pipeline.serving.limits import Limits, RequestError
from pipeline.serving.metrics import Metrics
from pipeline.serving.rows import RowReader, describe, parse_json
from pipeline.serving.validation import require_row_count

JSON, BINARY = "application/json", "application/octet-stream"
HEALTH = ("/v2/health/live", "/v2/health/ready")  # open to probes that have no token
ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
FLAG_HEADERS: dict[Flag, str] = {
    "missing": "Pipeline-Missing",
    "unknown": "Pipeline-Unknown",
    "out_of_range": "Pipeline-Out-Of-Range",
}
LINGER = 2  # seconds for which the rest of a refused body is read and dropped
BODY_READ = "pipeline.body_read"  # a key of the ASGI scope

Endpoint = Callable[[Request], Awaitable[Response]]


class ErrorResponse(Response):
    def __init__(self, message: str, status: int, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(orjson.dumps({"error": message}), status, headers or ERROR_HEADERS.get(status), JSON)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the error, then drain the body: a client that is still sending would otherwise lose the response."""
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        if BODY_READ not in scope:
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER):
                    while (await receive()).get("more_body"):
                        await asyncio.sleep(0)
        await send({"type": "http.response.body"})


class Service:
    """The ASGI application that serves one model."""

    def __init__(
        self,
        session: Session,
        name: str,
        limits: Limits,
        token: str | None = None,
        forecaster: Forecaster | None = None,
    ) -> None:
        self.forecaster = forecaster
        self.signature, self.name, self.limits, self.token = session.signature, name, limits, token
        self.metrics = Metrics(session.encoders.profile)
        self.batcher = Batcher(session, limits, self.metrics)
        self.reader = RowReader(session)
        self.app = _application(self)
        # FastAPI's routing takes longer than a small model does, so well-addressed requests go round it.
        self.direct: dict[str, Endpoint] = {"/predict": self.predict, f"/v2/models/{name}/infer": self.infer}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond: ASGIApp = self.app
        if scope["type"] == "http":
            request = Request(scope, receive)
            if self.token and scope["path"] not in HEALTH and not _has_token(request, self.token):
                self.metrics.request_seconds("any", 401).observe(0)
                respond = ErrorResponse("send the server's token as `Authorization: Bearer TOKEN`", 401)
            elif scope["method"] == "POST" and (endpoint := self.direct.get(scope["path"])):
                respond = await self.measured(endpoint, request)
        await respond(scope, receive, send)

    async def measured(self, endpoint: Endpoint, request: Request) -> Response:
        start = time.perf_counter()
        try:
            response = await endpoint(request)
        except RequestError as error:
            response = ErrorResponse(error.message, error.status)
        self.metrics.request_seconds(endpoint.__name__, response.status_code).observe(time.perf_counter() - start)
        return response

    async def body(self, request: Request) -> bytes:
        """Read a request's body, unless its headers are enough to refuse it."""
        self.batcher.require_room()
        if request.headers.get("content-encoding", "identity") != "identity":
            raise RequestError("compressed requests are not supported", 415)
        chunks, size = [], 0
        if int(request.headers.get("content-length", 0)) <= self.limits.body:
            try:
                async for chunk in request.stream():
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > self.limits.body:
                        break
                else:
                    request.scope[BODY_READ] = True
                    return b"".join(chunks)
            except ClientDisconnect:
                raise RequestError("the connection closed before the body was complete") from None
        raise RequestError(f"the body is larger than the limit of {self.limits.body:,} bytes (--max-body)", 413)

    async def predict(self, request: Request) -> Response:
        given = parse_json(await self.body(request))
        is_wrapped = type(given) is dict and "rows" in given and "rows" not in self.reader.keys
        is_one_row = type(given) is dict and not is_wrapped
        rows = given["rows"] if is_wrapped else [given] if is_one_row else given
        if type(rows) is not list:
            raise RequestError(f"send a list of rows, each an object, not {describe(rows)}")
        require_row_count(len(rows), self.limits)
        answers, headers = [], None
        if rows:
            arrays = self.reader.pack(rows)
            answers = (await self.batcher.submit(arrays)).rows
            headers = self.report_flagged(arrays)
        body = to_json({"rows": answers} if is_wrapped else answers[0] if is_one_row else answers)
        return Response(body, headers=headers, media_type=JSON)

    async def forecast(self, request: Request) -> Response:
        assert self.forecaster
        answer = await answer_forecast(parse_json(await self.body(request)), self.forecaster, self.batcher)
        return Response(to_json(answer), media_type=JSON)

    def report_flagged(self, arrays: Arrays) -> dict[str, str]:
        """Count flagged values in the metrics. Returns headers such as `Pipeline-Missing: age=2`."""
        counts, headers = self.reader.count(arrays), {}
        self.metrics.columns.merge(counts)
        for kind, header in FLAG_HEADERS.items():
            if named := [f"{quote(column, safe='')}={count}" for column, count in counts.flagged(kind).items()]:
                headers[header] = listing(named)
        return headers

    async def infer(self, request: Request) -> Response:
        body = await self.body(request)
        given = protocol.read_request(self.signature, body, request.headers.get(protocol.HEADER_LENGTH))
        answer = await self.batcher.submit(given.arrays)
        self.metrics.columns.merge(self.reader.count(given.arrays))
        body, header_length = protocol.write_response(self.signature, self.name, given, answer.arrays)
        if header_length is None:
            return Response(body, media_type=JSON)
        return Response(body, headers={protocol.HEADER_LENGTH: str(header_length)}, media_type=BINARY)

    def require_model(self, request: Request) -> None:
        """Give a 404 unless the path names the served model."""
        path = request.path_params
        if path["model"] != self.name or path.get("version", protocol.VERSION) != protocol.VERSION:
            raise HTTPException(404, f"this server has only the model `{self.name}`, version {protocol.VERSION}")


def _has_token(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), token.encode())


def _application(service: Service) -> FastAPI:
    signature, release = service.signature, version("pipeline-nn")
    app = FastAPI(title=service.name, description=signature.description or "", version=release, redoc_url=None)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return ErrorResponse(error.detail, error.status_code, error.headers)

    @app.post("/predict", openapi_extra=openapi.predict_operation(signature))
    async def predict(request: Request) -> Response:
        """One answer for each JSON row, in order."""
        return await service.measured(service.predict, request)

    if service.forecaster:

        @app.post("/forecast", openapi_extra=openapi.forecast_operation(service.forecaster))
        async def forecast(request: Request) -> Response:
            """The next steps of each series, from raw rows of its history."""
            return await service.measured(service.forecast, request)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "pipeline", "version": release, "extensions": ["binary_tensor_data"]}

    @app.get(HEALTH[0])
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @app.get(HEALTH[1])
    async def server_ready() -> dict[str, bool]:
        return {"ready": True}

    app.include_router(_model_routes(service, {"model": service.name}), prefix="/v2/models/{model}")
    versioned = _model_routes(service, {"model": service.name, "version": protocol.VERSION})
    app.include_router(versioned, prefix="/v2/models/{model}/versions/{version}")
    if service.token:
        openapi.require_bearer(app.openapi(), but=HEALTH)
    return app


def _model_routes(service: Service, path: dict[str, str]) -> APIRouter:
    router, addressed = APIRouter(), openapi.path_operation(path)

    @router.get("", openapi_extra=addressed)
    async def model_metadata(request: Request) -> dict[str, Any]:
        service.require_model(request)
        return protocol.model_metadata(service.signature, service.name)

    @router.get("/ready", openapi_extra=addressed)
    async def model_ready(request: Request) -> dict[str, Any]:
        service.require_model(request)
        return {"name": service.name, "ready": True}

    @router.post("/infer", openapi_extra=openapi.infer_operation(service.signature, path))
    async def infer(request: Request) -> Response:
        """Tensors in and out, as JSON or in the binary tensor extension."""
        service.require_model(request)
        return await service.measured(service.infer, request)

    return router
