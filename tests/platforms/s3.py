"""Reads through s3fs from moto's S3, on loopback. Run by hand, as both are heavy:

pip install 'moto[server]' s3fs && python -m tests.platforms.s3
"""

import io
import logging
import os
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import hans
from hans.cli.main import main

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
MOTO = DomainDispatcherApplication(create_backend_app)
requests, faults = [], {}  # each one's method and the size of its reply; a fault for a request's number


def application(environment, start):
    fault, answer = faults.get(len(requests)), []
    requests.append(entry := [environment["REQUEST_METHOD"], 0])
    if fault == "whole":
        environment.pop("HTTP_RANGE", None)
    body = b"".join(MOTO(environment, lambda *head: answer.extend(head)))
    status, headers = answer[:2]
    if fault in ("drop", "short") and body:
        body = body[: len(body) // 2]
        if fault == "short":
            headers = [
                (name, str(len(body)) if name.lower() == "content-length" else v) for name, v in headers
            ]
    entry[1] = len(body)
    start(status, headers)
    return [body]


def check(room, url):
    options = {
        "endpoint_url": url,
        "key": "dummy",
        "secret": "dummy",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    rng = np.random.default_rng(0)
    tensors = {f"t{i}": rng.standard_normal(20_000).astype(np.float16) for i in range(300)}
    (room / "model").mkdir()
    (room / "model/config.json").write_text("{}")
    np.savez(room / "model/w.npz", **tensors)
    hans.compress_file(room / "model", room / "model.hans")
    bucket = s3fs.S3FileSystem(skip_instance_cache=True, **options)
    bucket.mkdir("models")
    bucket.put(str(room / "model.hans"), "models/model.hans", recursive=True)
    file = "s3://models/model.hans/w.npz.hans"

    def read_all(label):
        requests.clear()
        loaded = hans.load_file(file, storage_options=options)
        assert {name: x.tobytes() for name, x in loaded.items()} == {
            n: x.tobytes() for n, x in tensors.items()
        }
        print(f"300 tensors, {label}: {len(requests)} requests")
        assert len(requests) <= 20

    requests.clear()
    with hans.safe_open(file, storage_options=options) as opened:
        assert (opened.get_tensor("t150") == tensors["t150"]).all()
    sent = sum(size for _, size in requests)
    print(f"one tensor of {tensors['t150'].nbytes} bytes: {len(requests)} requests, {sent} bytes")
    assert len(requests) <= 4
    assert sent <= tensors["t150"].nbytes + 2**20
    read_all("no faults")
    for fault in ("drop", "short", "whole"):
        faults.update(dict.fromkeys((1, 3, 4), fault))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            read_all(fault)
        faults.clear()

    hans.decompress_file("s3://models/model.hans", room / "out", storage_options=options)
    assert (room / "out/w.npz").read_bytes() == (room / "model/w.npz").read_bytes()
    hans.save_file(tensors, delta := io.BytesIO(), base=room / "model")
    loaded = hans.load_file(
        io.BytesIO(delta.getvalue()), base="s3://models/model.hans/", storage_options=options
    )
    assert (loaded["t7"] == tensors["t7"]).all()
    flags = [f"--storage-option={key}={options[key]}" for key in ("endpoint_url", "key", "secret")]
    assert main(["verify", "s3://models/model.hans", *flags]) == 0
    assert main(["info", "s3://models/absent.hans", *flags]) == 1
    with hans.safe_open(file, storage_options=options) as opened:
        bucket.pipe_file(file, bytes(bucket.size(file)))
        try:
            opened.get_tensor("t150")
        except hans.HansError as error:
            print(f"a replaced object: {error}")
        else:
            raise AssertionError("a replaced object was read")


if __name__ == "__main__":
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder), f"http://127.0.0.1:{server.server_port}")
    print("passed")
