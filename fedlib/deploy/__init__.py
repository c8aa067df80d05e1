"""The notebooks' ClientApp and ServerApp on Flower's own runtimes."""

# There are two ways to reach nodes. On both, `node` answers for a site.
# - fedlib's own: `server` speaks through `link`, and `site` through `supernode`.
#   `loopback` starts them all on one machine.
# - Flower's commands: `submit` gives `apps` to `flwr run`, and `simulation` adds Ray.

from fedlib.deploy.loopback import Loopback, federate
from fedlib.deploy.simulation import simulate

__all__ = ["Loopback", "federate", "simulate"]
