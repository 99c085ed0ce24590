"""Configuration from environment variables."""

import getpass
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from headway_workers.paths import get_default_data_dir, get_default_home
from headway_workers.redaction import strip_url_credentials

MLFLOW_PATH = "/mlflow"  # URL path at which the server mounts the MLflow UI


def _validate_port(url: str) -> str:
    """Return `url` if its port is absent or numeric. The error omits the URL, which may contain a password."""
    host_and_port = re.split("[/?#]", url.partition("://")[2].rpartition("@")[2])[0]
    if not re.fullmatch(r"(\[[^]]*]|[^:]*)(:\d{1,5})?", host_and_port):
        raise ValueError("the text after the host's colon is not a port number")
    return url


def _normalize_database_url(url: str) -> str:
    url = re.sub("^postgres://", "postgresql://", url)  # libpq and most hosting providers use the short scheme
    if not url.startswith(("postgresql://", "postgresql+psycopg://", "sqlite:///")):
        raise ValueError("expected postgresql://user:password@host/database or sqlite:///path")
    return _validate_port(url)


def _normalize_server_url(url: str) -> str:
    return _validate_port(url if "://" in url else f"http://{url}")


def _normalize_ray_address(address: str) -> str:
    if address not in ("auto", "local") and not re.fullmatch(r"[^/\s]+:\d{1,5}", address):
        raise ValueError("expected the head node's host and port, such as head:6379, not a ray:// or http:// address")
    return "" if address == "local" else address


def _normalize_storage_uri(uri: str) -> str:
    return uri if re.match(r"\w+://", uri) else Path(uri).expanduser().absolute().as_uri()


AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
RayAddress = Annotated[str, AfterValidator(_normalize_ray_address)]


class Settings(BaseSettings):
    """Immutable settings, read from `HEADWAY_<FIELD>` unless noted. Keyword arguments override the environment.

    Attributes:
        home: Directory for the embedded databases, the checkpoints and the logs.
        data_dir: Directory for datasets.
        plugin_dir: Directory that is searched for plug-in files.
        plugin_seconds: Timeout for a plug-in to load its data and validate its model.
        database_url: PostgreSQL or SQLite URL. Defaults to a SQLite file in `home`.
        mlflow_tracking_uri: Read from `MLFLOW_TRACKING_URI`. Defaults to a SQLite file in `home`.
        ray_address: Read from `RAY_ADDRESS`: the head node's `host:port`, or `auto`. Defaults to embedded Ray.
        storage_uri: URI or directory of the checkpoint store. Defaults to a directory in `home`.
        token: Access token that the server requires and that clients send.
        url: URL of the server that the CLI and the client use instead of `home`.
        user: The caller's name, for ownership. Defaults to the login name.
        proxy_mlflow: Whether to serve a remote MLflow server's UI at /mlflow, protected by `token`.
        gpus_on_demand: Whether stacks request a GPU while the cluster has none, so that an autoscaler adds one.
        cpus: Number of CPUs for embedded Ray. Defaults to all that are available to the process.
        slice_seconds: Training time between checkpoints.
        hang_seconds: Timeout for a worker's startup, one update or one evaluation.
        slices_per_tuner: Number of slices after which the Ray Tuner is replaced, because a Tuner retains every trial.

    Raises:
        pydantic.ValidationError: A value is invalid. The message omits the value, which may be a secret.
    """

    model_config = SettingsConfigDict(
        env_prefix="HEADWAY_",
        env_ignore_empty=True,
        populate_by_name=True,
        frozen=True,
        str_strip_whitespace=True,
        hide_input_in_errors=True,
    )

    home: AbsolutePath = Field(default_factory=get_default_home)
    data_dir: AbsolutePath = Field(default_factory=get_default_data_dir)
    plugin_dir: AbsolutePath | None = None
    plugin_seconds: PositiveFloat = 240
    database_url: Annotated[str, AfterValidator(_normalize_database_url)] | None = Field(None, repr=False)
    mlflow_tracking_uri: str | None = Field(None, validation_alias="MLFLOW_TRACKING_URI", repr=False)
    ray_address: RayAddress | None = Field(None, validation_alias="RAY_ADDRESS")
    storage_uri: Annotated[str, AfterValidator(_normalize_storage_uri)] | None = Field(None, repr=False)
    token: str | None = Field(None, repr=False)
    url: Annotated[str, AfterValidator(_normalize_server_url)] | None = None
    user: str | None = Field(None, max_length=200)
    proxy_mlflow: bool = False
    gpus_on_demand: bool = False
    cpus: PositiveInt | None = None
    slice_seconds: PositiveFloat = 30
    hang_seconds: PositiveFloat = 3600
    slices_per_tuner: PositiveInt = 2000

    @property
    def effective_database_url(self) -> str:
        """`database_url`, or else the URL of the home's SQLite database."""
        return self.database_url or f"sqlite:///{self.home / 'headway.db'}"

    @property
    def effective_mlflow_uri(self) -> str:
        """`mlflow_tracking_uri`, or else the URI of the home's MLflow database."""
        return self.mlflow_tracking_uri or f"sqlite:///{self.home / 'mlflow.db'}"

    @property
    def effective_user(self) -> str | None:
        """`user`, or else the login name if there is one."""
        try:
            return self.user or getpass.getuser()
        except (KeyError, OSError):  # a container's UID may have no passwd entry
            return None

    @property
    def mlflow_store(self) -> str:
        """An identifier of the tracking store that contains no credentials and is independent of the home's path."""
        return strip_url_credentials(self.mlflow_tracking_uri or "embedded").rstrip("/")

    @property
    def is_mlflow_remote(self) -> bool:
        """Whether the tracking URI is an MLflow server, rather than a database that Headway opens directly."""
        return self.effective_mlflow_uri.startswith(("http://", "https://", "databricks"))

    def get_checkpoint_uri(self, instance_id: str) -> str:
        """Return a database's subdirectory of the store, isolated from the garbage collection of other databases."""
        root, separator, query = (self.storage_uri or (self.home / "checkpoints").as_uri()).partition("?")
        return f"{root.rstrip('/')}/{instance_id}{separator}{query}"

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that reproduce these settings in a child process."""
        return {get_variable_name(name): str(value) for name, value in self if value is not None}


def get_variable_name(field_name: str) -> str:
    """Return the environment variable for a `Settings` field name or alias."""
    field = Settings.model_fields.get(field_name)
    return str(field.validation_alias or f"HEADWAY_{field_name}").upper() if field else field_name
