"""`dedupe` of generated people, with the table, the work and the result on a SeaweedFS server.

    python -m benchmarks.matching_s3 --weed PATH [--rows N]

The scheduler and two workers of 2 GB are separate commands, each with a folder of its own. The
server counts the bytes.
"""

import argparse
import contextlib
import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pyarrow.csv
from tenacity import Retrying, stop_after_delay, wait_fixed

from benchmarks.matching_data import pairwise
from benchmarks.people import people
from benchmarks.scale import MEMORY, measure
from bsse.folder import open_filesystem

HOST = "127.0.0.1"
KEYS = {"accessKey": "key", "secretKey": "secret"}


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(*command):
    with tempfile.TemporaryDirectory() as home, open(os.devnull, "w") as nowhere:
        arguments = [str(part).replace("{home}", home) for part in command]
        own = {"cwd": home, "env": os.environ | {"TMPDIR": home}}
        process = psutil.Popen(arguments, stdout=nowhere, stderr=nowhere, **own)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


def seaweedfs(weed: Path, config: Path, metrics: int, s3: int):
    user = {"name": "bsse", "credentials": [KEYS], "actions": ["Admin", "Read", "Write", "List"]}
    config.write_text(json.dumps({"identities": [user]}))
    options = {"dir": "{home}", "ip": HOST, "ip.bind": HOST, "metricsPort": metrics, "s3": "true"}
    options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 1024, "volume.max": 64}
    options |= {"s3.config": config, "s3.port": s3, "s3.port.iceberg": 0}
    ports = [
        f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
    ]
    options |= {name: free_port() for name in (*ports, "s3.port.grpc")}
    return running(weed, "server", *(f"-{name}={value}" for name, value in options.items()))


def traffic(metrics: int, direction: str) -> float:
    lines = httpx.get(f"http://{HOST}:{metrics}/metrics", trust_env=False).text.splitlines()
    name = f"SeaweedFS_s3_bucket_traffic_{direction}_bytes_total"
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weed", type=Path, required=True, help="SeaweedFS's program")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    metrics, s3, port = free_port(), free_port(), free_port()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{HOST}:{s3}",
        AWS_ACCESS_KEY_ID=KEYS["accessKey"],
        AWS_SECRET_ACCESS_KEY=KEYS["secretKey"],
        AWS_EC2_METADATA_DISABLED="true",
    )
    rows, address = people(options.rows), f"tcp://{HOST}:{port}"
    dask = Path(sys.executable).with_name("dask")
    local = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    with contextlib.ExitStack() as stack:
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "s3.json")
        stack.enter_context(seaweedfs(options.weed, config, metrics, s3))
        store = open_filesystem("s3://people")[0]
        Retrying(stop=stop_after_delay(120), wait=wait_fixed(2))(store.mkdir, "people")
        with store.open("people/rows.csv", "wb") as file:
            pyarrow.csv.write_csv(rows.drop_columns("entity"), file)
        stack.enter_context(running(dask, "scheduler", "--port", port, *local))
        worker = [dask, "worker", address, "--nthreads", 1, "--memory-limit", MEMORY, *local]
        workers = [stack.enter_context(running(*worker)) for _ in range(2)]

        size, out = store.size("people/rows.csv"), "s3://people/clusters.parquet"
        command = ["dedupe", "s3://people/rows.csv", "-o", out, "--id", "id"]
        cost = measure([*command, "--scheduler", address], workers)
        read, written = traffic(metrics, "sent"), traffic(metrics, "received") - size
        with store.open(out) as file:
            f1 = pairwise(rows["entity"], pd.read_parquet(file).cluster)[0]
        print(f"F1 {f1:.3f}; {cost}")
        print(f"The table has {size / 1e6:.0f} MB; {read / 1e6:.0f} MB were read, ", end="")
        print(f"and {written / 1e6:.0f} MB written. Left: {store.find('people')}")


if __name__ == "__main__":
    main()
