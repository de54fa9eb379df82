"""The files that come inside a request."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

from twisted.internet.task import deferLater

from xwbridge.agents.artifacts import content_type_of
from xwbridge.agents.provider import Attachment
from xwbridge.wire import base64
from xwbridge.wire.jsonrpc import INVALID_PARAMS, RpcError
from xwbridge.wire.tasks import InlineAttachment


async def decoded(clock: Any, given: Sequence[InlineAttachment]) -> list[Attachment]:
    """Other work runs meanwhile, unless they are small."""
    attachments, since_pause = [], 0
    for index, inline in enumerate(given):
        content = BytesIO()
        try:
            for piece in base64.decoded_slices(inline.content):
                if (since_pause := since_pause + content.write(piece)) > base64.SLICE_BYTES:
                    since_pause = 0
                    await deferLater(clock, 0)
        except ValueError:
            raise RpcError(
                INVALID_PARAMS, f"Invalid params: `inlineAttachments[{index}].content` is not base64"
            ) from None
        media_type = (inline.mime_type or "").partition(";")[0].strip().lower()
        if media_type in ("", "application/octet-stream"):
            media_type = content_type_of(inline.name)
        attachments.append(Attachment(inline.name, media_type, content.getvalue()))
    return attachments
