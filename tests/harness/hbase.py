"""A standalone HBase, and its Thrift2 gateway."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thbase.hbase import THBaseService, ttypes
from thrift.protocol import TBinaryProtocol
from thrift.Thrift import TException
from thrift.transport import TSocket, TTransport

from harness import wait_until
from harness.servers import Server, build_java_command, find_free_port

OPENED_PACKAGES = [
    "java.io",
    "java.lang",
    "java.lang.reflect",
    "java.nio",
    "java.util",
    "jdk.internal.misc",
    "jdk.internal.ref",
    "sun.nio.ch",
]
JAVA_OPTIONS = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED_PACKAGES]


class Master(Server):
    """A single process that runs the master, a region server and ZooKeeper, all on loopback."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, "127.0.0.1")
        properties = {
            "hbase.tmp.dir": directory / "data",
            "hbase.unsafe.stream.capability.enforce": "false",
            "hbase.wal.provider": "filesystem",
            "hbase.zookeeper.quorum": self.host,
            "hbase.zookeeper.property.clientPort": find_free_port(self.host),
            "hbase.zookeeper.property.clientPortAddress": self.host,
            "hbase.localcluster.assign.random.ports": "false",
            "hbase.master.hostname": "localhost",
            "hbase.master.ipc.address": self.host,
            "hbase.master.port": find_free_port(self.host),
            "hbase.master.info.port": -1,
            "hbase.master.wait.on.regionservers.timeout": 500,
            "hbase.unsafe.regionserver.hostname": "localhost",
            "hbase.regionserver.ipc.address": self.host,
            "hbase.regionserver.port": self.port,
            "hbase.regionserver.info.port": -1,
            "hbase.thrift.info.port": -1,
            # A call of over 5,000 rows fails, where by default it is only logged.
            "hbase.rpc.rows.size.threshold.reject": "true",
        }
        elements = (f"<property><name>{k}</name><value>{v}</value></property>" for k, v in properties.items())
        (directory / "hbase-site.xml").write_text(f"<configuration>{''.join(elements)}</configuration>")
        self.command = build_java_command(
            "hbase", *JAVA_OPTIONS, "org.apache.hadoop.hbase.master.HMaster", "start"
        )


class Gateway(Server):
    """A Thrift2 gateway, started with the `flags` of `hbase thrift2`.

    The client methods use the default transport and protocol, so they require a gateway with no flags.
    """

    def __init__(self, master: Master, *flags: str, host: str = "127.0.0.1") -> None:
        super().__init__(master.directory / uuid.uuid4().hex, host)
        self.master, self.url = master, f"thrift://{host}:{self.port}"
        arguments = ["org.apache.hadoop.hbase.thrift2.ThriftServer", "-b", host, "-p", str(self.port), *flags]
        self.command = build_java_command(
            "hbase", *JAVA_OPTIONS, *arguments, "start", directory=master.directory
        )

    @contextlib.contextmanager
    def connect(self) -> Iterator[Any]:
        with contextlib.closing(
            TTransport.TBufferedTransport(TSocket.TSocket(self.host, self.port))
        ) as transport:
            transport.open()
            yield THBaseService.Client(TBinaryProtocol.TBinaryProtocolAccelerated(transport))

    def is_master_ready(self) -> bool:
        with contextlib.suppress(TException), self.connect() as client:
            return bool(client.listNamespaces())
        return False

    def create_table(self, family: str, name: str | None = None) -> str:
        name, families = (
            name or f"gale_{uuid.uuid4().hex[:8]}",
            [ttypes.TColumnFamilyDescriptor(family.encode())],
        )
        with self.connect() as client:
            client.createTable(
                ttypes.TTableDescriptor(ttypes.TTableName(None, name.encode()), families), None
            )
        return name

    def read_cells(self, table: str) -> dict[tuple[bytes, str], bytes]:
        with self.connect() as client:
            rows = client.getScannerResults(table.encode(), ttypes.TScan(), 10**6)
        return {
            (row.row, f"{cell.family.decode()}:{cell.qualifier.decode()}"): cell.value
            for row in rows
            for cell in row.columnValues
        }


@contextlib.contextmanager
def run_hbase(directory: Path, host: str = "127.0.0.1") -> Iterator[Gateway]:
    with Master(directory) as master, Gateway(master, host=host) as gateway:
        wait_until("HBase's master", gateway.is_master_ready, 180)
        yield gateway
