"""A real Ray cluster on loopback.

Ray is installed in a folder of its own, so only child processes import it. This same file holds
the cluster up.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.side_packages import install

VERSION = "2.61.0"
ROOT = Path(__file__).resolve().parents[2]
SITE = Path(__file__).with_name("ray_site")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
REPORT = "report: "


def report(**facts):
    """From a script to its test. Ray relays the workers' logs to the same output."""
    print(f"\n{REPORT}{json.dumps(facts)}\n", end="", flush=True)


def pause(**facts):
    """Reports, then waits for Driver.resume()."""
    report(**facts)
    input()


class Driver:
    """A script that runs on the cluster."""

    def __init__(self, process):
        self.process = process
        self.output = ""

    def report(self):
        for line in self.process.stdout:
            self.output += line
            if line.startswith(REPORT):
                return json.JSONDecoder().raw_decode(line.removeprefix(REPORT))[0]
        raise AssertionError(f"the script ended with status {self.process.wait()}")

    def resume(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self):
        """All that it and its workers have written."""
        self.process.stdin.close()
        self.output += self.process.stdout.read()
        assert self.process.wait() == 0
        return self.output


class Cluster:
    def __init__(self, environment):
        self.environment = environment
        self.pid = None

    @contextlib.contextmanager
    def drive(self, script, *arguments, seconds=300):
        command = ["timeout", "--foreground", "-k", 10, seconds, sys.executable, "-u", script]
        with subprocess.Popen(
            [*map(str, [*command, *arguments])],
            env=self.environment,
            stderr=subprocess.STDOUT,
            **PIPES,
        ) as process:
            driver = Driver(process)
            try:
                yield driver
            except BaseException:
                process.terminate()
                driver.output += process.stdout.read()
                print(f"--- the script's output ---\n{driver.output[-10000:]}")
                raise
            process.terminate()


@contextlib.contextmanager
def start_cluster(package_home, **resources):
    """`resources` are ray.init's. They need not exist."""
    ray_home = install(f"ray-{VERSION}", f"ray[data,serve]=={VERSION}")
    # Its path must be short enough for sockets.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata services where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        cluster = Cluster(
            os.environ
            | {
                "HOME": home,
                "RAY_TMPDIR": home,
                "TMPDIR": home,
                "PYTHONPATH": os.pathsep.join(map(str, (package_home, ray_home, ROOT, SITE))),
                "RAY_USAGE_STATS_ENABLED": "0",
                # Despite its name, this keeps Ray to loopback on Linux too.
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
                "RAY_DEDUP_LOGS": "0",
                # On a busy machine, Serve's proxy takes longer to start than Serve waits.
                "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
            }
        )
        cluster.environment.pop("RAY_ADDRESS", None)
        command = [sys.executable, "-m", __name__, json.dumps(resources)]
        with subprocess.Popen(command, env=cluster.environment, **PIPES) as head:
            cluster.pid = head.pid
            cluster.environment["RAY_ADDRESS"] = Driver(head).report()["address"]
            yield cluster


def hold_cluster(resources):
    import ray

    context = ray.init(
        "local",
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=2**30,
        **resources,
    )
    report(address=context.address_info["gcs_address"])
    sys.stdin.read()
    ray.shutdown()


if __name__ == "__main__":
    hold_cluster(json.loads(sys.argv[1]))
