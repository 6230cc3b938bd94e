"""Settings, read from `RUNLANE_*` environment variables."""

from typing import Any, Literal

from pydantic import BaseModel, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from runlane_schemas.errors import UsageError


class ModelLimit(BaseModel, extra="forbid"):
    requests_per_minute: int | None = Field(default=None, gt=0)
    tokens_per_minute: int | None = Field(default=None, gt=0)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RUNLANE_", env_ignore_empty=True, str_strip_whitespace=True)

    redis_url: SecretStr = SecretStr("redis://localhost:6379/0")
    namespace: str = Field(default="runlane", pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    model: str | None = None
    limits: dict[str, ModelLimit] = Field(default_factory=dict)
    intake_url: SecretStr | None = None
    concurrency: int = Field(default=1000, gt=0)
    grace_seconds: float = Field(default=25, ge=0)
    lease_seconds: float = Field(default=8, ge=0.5)
    blocked_loop_seconds: float = Field(default=60, gt=0)
    retention_seconds: float = Field(default=86400, ge=1)
    conversation_ttl_seconds: float | None = Field(default=None, ge=1)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    tracing: bool = False
    token: SecretStr | None = None

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        """The environment, under those of the given values that are not None."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            name, *rest = map(str, problem["loc"])
            raise UsageError(f"{'.'.join([f'RUNLANE_{name.upper()}', *rest])}: {problem['msg']}") from None
        except SettingsError:
            raise UsageError(
                'RUNLANE_LIMITS must be JSON, as in {"NAME": {"requests_per_minute": 500}}'
            ) from None
