"""The same app on Flower's simulation engine, where Ray shares out CPUs and GPUs."""

import os
import site
import tempfile
from importlib.util import find_spec
from pathlib import Path

import joblib

from fedlib.data.summary import state_folder
from fedlib.deploy.credentials import CONNECTION, write_credentials
from fedlib.deploy.node_data import check_federated, partition_for_nodes, refuse_early
from fedlib.deploy.processes import LOOPBACK, Processes, free_port, listens
from fedlib.deploy.submit import submit
from fedlib.errors import InputError, RunError
from fedlib.experiment import Experiment, Result

# A socket's path has about 104 characters, and Ray's own part takes most of them.
_LONGEST_TEMPORARY_FOLDER = 16
# Ray gives its agents a fixed 15 s to start, which a busy machine can miss.
_RETRIES = 2


def simulate(
    experiment: Experiment, *, client_cpus: int = 1, client_gpus: float | None = None
) -> Result:
    """`fedlib.run`, with as many clients at once as the CPUs and GPUs can hold.

    `client_gpus` is each client's share of one GPU: a whole one if unset and the
    experiment can use CUDA.
    """
    check_federated(experiment)
    if find_spec("ray") is None:
        raise InputError("The simulation engine needs Ray: install fedlib[simulation].")
    experiment, partitions = partition_for_nodes(experiment)
    clients, cores = len(partitions), joblib.cpu_count()
    if client_cpus not in range(1, cores + 1):
        raise InputError(f"client_cpus must be from 1 to {cores}, not {client_cpus}.")
    resources = (
        f"num-supernodes={clients} "
        f"client-resources-num-cpus={int(client_cpus)} "
        f"client-resources-num-gpus={_gpu_share(experiment, client_gpus)} "
        # Ray would start a worker for every core, clients or not.
        f"init-args-num-cpus={min(cores, clients * int(client_cpus))}"
    )
    refuse_early(experiment, partitions)
    for _ in range(_RETRIES):
        try:
            return _attempt(experiment, clients, resources)
        except RunError as error:
            if "timed out during startup" not in str(error):
                raise
    return _attempt(experiment, clients, resources)


def _attempt(experiment: Experiment, clients: int, resources: str) -> Result:
    """Start a SuperLink of our own, which `CONNECTION` then names, and run on it."""
    too_long = len(tempfile.gettempdir()) > _LONGEST_TEMPORARY_FOLDER
    under = "/tmp" if too_long and os.name == "posix" else None
    with Processes(check_federated(experiment) / "logs", under) as processes:
        home, port = processes.folder / "server", free_port()
        write_credentials(processes.folder, LOOPBACK, port, [])
        processes.environment |= ray_precautions(processes.folder)
        processes.environment["FLWR_HOME"] = str(home)
        # With no --database, Flower's stores are in memory.
        superlink = processes.start(
            "flower-superlink",
            "--simulation",
            f"--host={LOOPBACK}",
            f"--port={port}",
            f"--ssl-ca-certfile={home / 'ca.crt'}",
            f"--ssl-certfile={home / 'server.crt'}",
            f"--ssl-keyfile={home / 'server.key'}",
            "--disable-runtime-dependency-installation",
            log="superlink",
        )
        processes.wait_for(superlink, "superlink", lambda: listens(port))
        arguments = (CONNECTION, "--federation-config", resources)
        return submit(processes, experiment, clients, *arguments)


def ray_precautions(home: Path) -> dict[str, str]:
    """The environment in which Ray keeps to loopback, and its files to `home`."""
    from huggingface_hub.constants import HF_HOME

    # Without this file, Ray asks cloud metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # JupyterLab installs this optional package. Importing it would take each of Ray's
    # agents most of its start, for which Ray has a fixed limit.
    (absent := home / "absent").mkdir(exist_ok=True)
    (absent / "rfc3987_syntax.py").write_text("raise ImportError\n")
    path = filter(None, [str(absent), os.environ.get("PYTHONPATH")])
    return {
        "PYTHONPATH": os.pathsep.join(path),
        "HOME": str(home),
        # Without this, it aims a socket at a public address to learn its own.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ADDRESS": "local",
        "RAY_TMPDIR": str(home),
        "RAY_worker_register_timeout_seconds": "600",  # 60 is short on a busy machine.
        "RAY_worker_niceness": "0",  # At Ray's 15, any other program stalls a client.
        # These would move with HOME.
        "HF_HOME": HF_HOME,
        "XDG_STATE_HOME": str(state_folder()),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def _gpu_share(experiment: Experiment, asked: float | None) -> float:
    if asked is not None and not 0 <= asked <= 1:
        raise InputError(f"client_gpus must be from 0 to 1, not {asked}.")
    if asked == 0 or (asked is None and experiment.device in ("cpu", "mps")):
        return 0.0
    import torch

    if asked and not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU here, so leave client_gpus out.")
    return float(asked or torch.cuda.is_available())
