"""Conversion of exceptions to error responses in OpenAI's JSON format."""

import re
from http import HTTPStatus

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from harken.assistant.input_validation import replace_surrogates
from harken.errors import HarkenError, ModelError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}}
# Heuristic limits on how much of a client's input an error repeats.
_MAX_PARAM_LENGTH, _MAX_DETAIL_LENGTH = 200, 300
# Messages name the command line's options. These ones are fields of a request.
_OPTION_NAME = re.compile(r"(?<!\S)--(start|end|track|top|hotwords|overwrite)\b")


class Cause(BaseModel):
    """The details of an error. `param` is the invalid field, if there is one."""

    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    """The body of every error response."""

    error: Cause


class ApiError(HTTPException):
    """An error that is sent to the client. `code` defaults to the name of `status`."""

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(status, message, _HEADERS.get(status))
        error_type = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        code = code or HTTPStatus(status).name.lower()
        message = replace_surrogates(message)  # UTF-8 cannot encode a client's lone surrogate.
        self.body = ErrorBody(error=Cause(message=message, type=error_type, param=param, code=code))

    def create_response(self) -> JSONResponse:
        """Return the HTTP response for this error."""
        return JSONResponse(self.body.model_dump(), self.status_code, self.headers)


def convert_error(error: Exception) -> ApiError:
    """Return `error` as an ApiError. An unexpected exception gets status 500 and no details."""
    match error:
        case ApiError():
            return error
        case HTTPException():
            api_error = ApiError(error.status_code, error.detail)
            api_error.headers = error.headers
            return api_error
        case RequestValidationError():
            return _convert_validation_error(error)
        case ModelError():
            return ApiError(503, str(error), "model_unavailable")
        case HarkenError():
            return ApiError(400, _OPTION_NAME.sub(r"“\1”", str(error)))
    return ApiError(500, "Internal server error. The server's log has the traceback.")


def _convert_validation_error(error: RequestValidationError) -> ApiError:
    # Among the members of a union, the one with the deepest location is the intended one.
    detail = max(error.errors(), key=lambda candidate: len(candidate["loc"]))
    if detail["type"] == "json_invalid":
        return ApiError(400, f"The body is not valid JSON: {detail['ctx']['error']}.")
    if isinstance(detail.get("input"), bytes):
        return ApiError(400, "Send the body as JSON, with Content-Type: application/json.")
    if detail["loc"] == ("body", "file"):
        message = "Send a form whose field `file` is a file: curl -F file=@clip.mp4."
        return ApiError(400, message, param="file")
    keys = [str(key) for key in detail["loc"][1:] if "[" not in str(key)]
    param = ascii(".".join(keys))[1:-1][:_MAX_PARAM_LENGTH] or None
    message = f"{param or 'The body'}: {detail['msg'][:_MAX_DETAIL_LENGTH]}."
    return ApiError(400, message, param=param)


async def handle_exception(request: Request, error: Exception) -> JSONResponse:
    """Return the error response for `error`."""
    return convert_error(error).create_response()
