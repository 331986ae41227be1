"""The first rows of a file."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from tuckerbox.readers import Preview, preview
from tuckerbox_service import intake, openapi
from tuckerbox_service.bodies import receive_file
from tuckerbox_service.context import Shared

router = APIRouter(prefix="/v1/previews", tags=["datasets"])

_EXAMPLE = "user,item,value\nann,tea,4.5\nbob,soup,3.5\n"


@router.post("", openapi_extra=openapi.takes(openapi.csv_like(_EXAMPLE), openapi.MULTIPART, openapi.OCTETS))
async def preview_file(
    shared: Shared, request: Request, options: Annotated[intake.UploadOptions, Query()]
) -> Preview:
    """A table's columns and first rows, even if an upload could not tell what they are. Nothing is stored."""
    limits = shared.settings.max_upload
    async with receive_file(request) as upload:
        return await shared.ingest(
            upload.path,
            lambda: preview(
                upload.path,
                options,
                content_type=upload.content_type,
                filename=upload.filename,
                limits=limits,
            ),
        )
