"""The reading room's settings."""

from pydantic import BaseModel

from rop_worker.config.values import Port


class WebSettings(BaseModel):
    web_port: Port | None = None
    web_url: str = ""  # The address at which users open it.
