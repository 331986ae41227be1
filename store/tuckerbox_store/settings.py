"""Everything an operator can set, read from TUCKERBOX_* variables."""

import base64
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tuckerbox.machine import usable_memory
from tuckerbox.readers.options import ReadLimits
from tuckerbox_store.errors import Misconfigured

MIB = 2**20
GIB = 2**30


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Secrets = Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)]
Texts = Annotated[list[str], NoDecode, BeforeValidator(_split)]


def _share_of_memory(share: float) -> ByteSize:
    return ByteSize(usable_memory() * share)


class Settings(BaseSettings):
    """docs/operations.md says what each one means."""

    model_config = SettingsConfigDict(
        env_prefix="TUCKERBOX_",
        env_ignore_empty=True,
        env_nested_delimiter="_",
        env_nested_max_split=1,
        frozen=True,
    )

    data_dir: Path = Path("tuckerbox-data")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: SecretStr | None = None

    api_keys: Secrets = []
    read_only_api_keys: Secrets = []

    sources: Texts = []
    max_source_rows: PositiveInt = 1_000_000_000
    max_source_bytes: ByteSize = ByteSize(256 * GIB)
    max_source_files: PositiveInt = 100_000

    cluster_url: str | None = None
    cluster_cells: PositiveInt = 50_000_000
    cluster_wait_seconds: PositiveFloat = 30

    max_upload: ReadLimits = ReadLimits()
    max_body_bytes: ByteSize = ByteSize(8 * GIB)
    max_json_bytes: ByteSize = ByteSize(32 * MIB)
    max_json_values: PositiveInt = 1_500_000
    max_query_cells: PositiveInt = 100_000
    max_bulk_cells: PositiveInt = 50_000_000
    max_answer_rows: PositiveInt = 500_000
    max_completed_cells: PositiveInt = 1_000_000_000
    max_k: PositiveInt = 100_000
    max_queued_jobs: PositiveInt = 10_000
    max_reads_per_second: PositiveFloat = 50_000
    max_writes_per_second: PositiveFloat = 200
    max_appends_per_second: PositiveFloat = 5000
    max_pending_rows: PositiveInt = 5_000_000
    max_job_memory: ByteSize = Field(default_factory=lambda: _share_of_memory(0.8))
    max_job_seconds: PositiveFloat = 24 * 3600
    max_request_memory: ByteSize = Field(default_factory=lambda: _share_of_memory(0.5))
    max_wait_seconds: PositiveFloat = 30
    stalled_body_seconds: PositiveFloat = 60

    api_processes: PositiveInt | None = None
    model_cache_bytes: ByteSize = Field(default_factory=lambda: _share_of_memory(0.25))
    concurrent_fits: PositiveInt = 1
    fit_threads: PositiveInt | None = None
    fan_out_cells: PositiveInt = 100_000
    checkpoint_seconds: PositiveFloat = 60
    batch_seconds: PositiveFloat = 1
    interim_seconds: PositiveFloat = 10

    lease_seconds: PositiveFloat = 20
    sweep_seconds: PositiveFloat = 2
    retry_seconds: PositiveFloat = 5
    orphan_seconds: PositiveFloat = 3600

    job_retention_days: PositiveFloat | None = None
    dataset_retention_days: PositiveFloat | None = None
    model_retention_days: PositiveFloat | None = None

    webhook_hosts: Texts = []
    webhook_secret: SecretStr | None = None
    webhook_timeout_seconds: PositiveFloat = 15

    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.read_only_api_keys)

    @model_validator(mode="after")
    def _webhooks_can_be_signed(self) -> Self:
        if self.webhook_hosts and len(self.webhook_key) < 24:
            raise ValueError(
                "TUCKERBOX_WEBHOOK_HOSTS needs TUCKERBOX_WEBHOOK_SECRET: at least 24 bytes in base64, "
                "as from `openssl rand -base64 32`"
            )
        return self

    @field_validator("cluster_url")
    @classmethod
    def _cluster_is_private(cls, given: str | None) -> str | None:
        url = urlsplit(given or "")
        local = url.scheme == "tcp" and url.hostname in ("127.0.0.1", "::1", "localhost")
        if given and not (url.port and (local or url.scheme == "tls")):
            raise ValueError(
                "use tls://HOST:PORT, or on one machine tcp://127.0.0.1:PORT; Dask runs what it is sent, "
                "so it must not be open to a network"
            )
        return given

    @property
    def webhook_key(self) -> bytes:
        secret = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        return base64.b64decode(secret.removeprefix("whsec_") + "==")


def load_settings(data_dir: Path | None = None) -> Settings:
    try:
        return Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        faults = (
            f"{'_'.join(['TUCKERBOX', *map(str, e['loc'])]).upper()}: {e['msg']}" for e in error.errors()
        )
        raise Misconfigured("; ".join(faults)) from None  # the cause would print the values
