"""Trains against a real MLflow server on loopback, behind TLS and a password.

Usage: PYTHON real_mlflow.py TRAINER, with a Python that has mlflow[auth]. `tools/test --long` does.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

PASSWORD = "s3cr3t/and@more"
JOB = """
defaults: [quickstart, _self_]
model: {recipe: qwen3_moe, hidden_size: 16, num_hidden_layers: 1, num_attention_heads: 2,
        num_key_value_heads: 2, head_dim: 8, num_experts: 4, num_experts_per_tok: 2,
        moe_intermediate_size: 16}
data: {seq_len: 16, val_fraction: 0.02}
train: {steps: 400, global_batch_size: 4, eval_every: 50, z_loss: 1.0e-4}
launcher: {threads: 1}
generate: {after_training: false, prompt: "%s"}
""" % ("\u20ac" * 2500)


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)


@contextlib.contextmanager
def server(port):
    command = [Path(sys.executable).with_name("mlflow"), "server", "--app-name", "basic-auth"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", "sqlite:///mlflow.db"]
    command += ["--uvicorn-opts", "--ssl-keyfile key.pem --ssl-certfile cert.pem"]
    own = {
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "for this test",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with Path("server.log").open("a") as log:
        process = subprocess.Popen(
            command, env=os.environ | own, stdout=log, stderr=log, start_new_session=True
        )

    def listens():
        assert process.poll() is None, Path("server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listens)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def command_for(name, *overrides):
    return [TRAINER, "conf=job.yaml", f"run.dir=runs/{name}", *overrides]


def train_once(name, *overrides, code=0, **variables):
    done = subprocess.run(
        command_for(name, *overrides),
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == code, done.stderr
    assert "s3cr3t" not in done.stdout + done.stderr
    return done.stderr


def train(*arguments, **keywords):
    """Follows a job's advice, since a busy machine can make the server miss the job's end."""
    for _ in range(10):
        log = train_once(*arguments, **keywords)
        if "too slowly" not in log:
            return log
        print("repeating a job whose server was slow")
    raise AssertionError(log)


def runs_named(client, name):
    experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
    return client.search_runs([experiment.experiment_id], f"run_name = 'runs/{name}'")


def logged_points(name):
    points = defaultdict(list)
    for line in Path(f"runs/{name}/metrics.jsonl").read_text().splitlines():
        record = json.loads(line)
        for field in record.keys() - {"step", "wall_time"}:
            key = f"val/{field[4:]}" if field.startswith("val_") else f"train/{field}"
            if record[field] is not None:
                points[key].append((record["step"], record[field]))
    return points


def check_mirrors(client, name, status):
    """One run has each point once. A repeated step keeps the timing of its first attempt."""
    (run,) = runs_named(client, name)
    assert run.info.status == status, run.info.status
    expected = logged_points(name)
    assert run.data.metrics.keys() == expected.keys()
    for key, points in expected.items():
        stored = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, key))
        assert [step for step, _ in stored] == [step for step, _ in points], key
        assert key.endswith("_s") or stored == points, key
    print(f"{name}: {status}, {sum(map(len, expected.values()))} points of {len(expected)} metrics")
    return run


def check_crash(client):
    steps = ["train.steps=1000000", "optim.schedule=constant"]
    train("crash", *steps, "train.stop_at_step=20")
    job = subprocess.Popen(command_for("crash", *steps), stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: runs_named(client, "crash")[0].data.metrics["train/samples"] > 4 * 20)
    finally:
        job.kill()
        job.wait()
    assert runs_named(client, "crash")[0].info.status == "RUNNING"
    last = Path("runs/crash/metrics.jsonl").read_text().count('"loss"') + 10
    train("crash", *steps, f"train.stop_at_step={last}")
    check_mirrors(client, "crash", "KILLED")


def check_ways_in(client, port):
    brief = "train.steps=2"
    assert "401" in train("denied", brief, MLFLOW_TRACKING_PASSWORD="wrong")
    assert "certificate" in train("denied", brief, MLFLOW_TRACKING_SERVER_CERT_PATH="")
    assert not runs_named(client, "denied")
    train("denied", brief, MLFLOW_TRACKING_SERVER_CERT_PATH="", MLFLOW_TRACKING_INSECURE_TLS="true")
    run = check_mirrors(client, "denied", "FINISHED")

    uri = f"run.mlflow_uri=https://admin:s3cr3t%2Fand%40more@127.0.0.1:{port}"
    by_id = {"MLFLOW_EXPERIMENT_NAME": "", "MLFLOW_EXPERIMENT_ID": run.info.experiment_id}
    train("uri", brief, uri, MLFLOW_TRACKING_PASSWORD="wrong", **by_id)
    client.delete_run(check_mirrors(client, "uri", "FINISHED").info.run_id)
    train("uri", brief)
    check_mirrors(client, "uri", "FINISHED")


def main():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]
    os.environ.update(
        MLFLOW_TRACKING_URI=f"https://127.0.0.1:{port}",
        MLFLOW_TRACKING_USERNAME="admin",
        MLFLOW_TRACKING_PASSWORD=PASSWORD,
        MLFLOW_TRACKING_SERVER_CERT_PATH=str(Path("cert.pem").absolute()),
        MLFLOW_EXPERIMENT_NAME="/a trial & more",
        MLFLOW_DISABLE_TELEMETRY="true",
        no_proxy="127.0.0.1",
    )
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1"
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*certify.split(), *names], check=True, capture_output=True)
    Path("job.yaml").write_text(JOB, encoding="utf-8")

    from mlflow import MlflowClient  # It reads the environment.

    client = MlflowClient()
    assert "warning: MLflow" in train("resumed", "train.stop_at_step=100")
    with server(port):
        train("resumed", "train.stop_at_step=200")
        check_mirrors(client, "resumed", "KILLED")
        assert "warning: MLflow" not in train("resumed", "train.steps=300")
        run = check_mirrors(client, "resumed", "FINISHED")
        assert run.data.params["train.steps"] == "400"
        assert run.data.tags["changed.train.steps"] == "300"
        assert "changed.generate.prompt" not in run.data.tags
        assert {"train/expert_load_max", "train/z_loss", "val/aux_loss"} <= run.data.metrics.keys()

        check_crash(client)
        train("wild", "optim.lr=1000", "optim.weight_decay=1000", code=1)
        check_mirrors(client, "wild", "FAILED")
        check_ways_in(client, port)
    for path in Path("runs").rglob("*"):
        assert not path.is_file() or b"s3cr3t" not in path.read_bytes(), path


if __name__ == "__main__":
    TRAINER = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
