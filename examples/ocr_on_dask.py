"""Reads many images on a Dask cluster, and prints a line of JSON for each.

    python examples/ocr_on_dask.py models/ scans/*.png
    python examples/ocr_on_dask.py models/ /data/scans/*.png --scheduler tcp://HOST:8786

The models are compiled once, here, and pickled to the workers. These need apc, Pillow, the images
at the same paths, and a processor with this one's features. Needs Dask's `distributed`.
"""

import argparse
import json
import sys
from collections.abc import Generator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import ocr
from PIL import Image

import apc

distributed: Any = import_module("distributed")  # much of it has no type information


@contextmanager
def connect(scheduler: str | None, workers: int) -> Generator[Any]:
    """Without a scheduler, to a cluster that only this machine can reach."""
    if scheduler is not None:
        with distributed.Client(scheduler) as client:
            yield client
        return
    cluster = distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # it serves metrics even so
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def read(image: Path, reader: ocr.Reader) -> dict[str, object]:
    """One bad file does not end the batch."""
    try:
        return {"lines": reader.read(image)}
    except (OSError, Image.DecompressionBombError) as error:
        return {"error": str(error)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Read many images on a Dask cluster.")
    parser.add_argument("models", type=Path, help="as for ocr.py")
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--scheduler", help="default: start a cluster on this machine")
    parser.add_argument("--workers", type=int, default=2, help="of a cluster that is started")
    arguments = parser.parse_args()
    try:
        reader = ocr.Reader(arguments.models, threads=1)  # Dask gives each core an image
    except (apc.Error, OSError, UnicodeError) as error:
        sys.exit(f"ocr: error: {error}")
    failed = False
    with connect(arguments.scheduler, arguments.workers) as client:
        client.upload_file(ocr.__file__)
        shared = client.scatter(reader, broadcast=True, hash=False)
        paths = [image.absolute() for image in arguments.images]
        tasks = client.map(read, paths, reader=shared)
        for image, task in zip(arguments.images, tasks, strict=True):
            result = task.result()
            failed |= "error" in result
            print(json.dumps({"image": str(image), **result}, ensure_ascii=False), flush=True)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
