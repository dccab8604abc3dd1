"""Reads and writes the files of the `file` connector with pyarrow, in a directory or on MinIO."""

from typing import Any

import pyarrow.dataset
import pyarrow.fs

from harness import Json
from harness.servers import Minio


def connect_to_minio(server: Minio) -> Any:
    """Returns a pyarrow file system with explicit settings, so that it looks nowhere else for any."""
    return pyarrow.fs.S3FileSystem(
        access_key=server.environment["AWS_ACCESS_KEY_ID"],
        secret_key=server.environment["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=server.environment["AWS_ENDPOINT"],
        region="us-east-1",
    )


def read_dataset(path: object, file_format: str = "parquet", file_system: Any = None) -> list[Json]:
    """Returns the rows of all visible files below `path` in name order, with their Hive partitions."""
    try:
        dataset = pyarrow.dataset.dataset(
            str(path), format=file_format, filesystem=file_system, partitioning="hive"
        )
    except FileNotFoundError:
        return []
    rows: list[Json] = dataset.to_table().to_pylist()
    return rows
