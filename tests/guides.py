"""Running a guide's commands as they are written."""

import contextlib
import re
import shlex
import subprocess
import time

from tests import support
from xlnet_tf import Client, XLNetError, cli

GUIDES = support.ROOT / "docs/guides"


def commands(page):
    return "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ").splitlines()


def wait_for(address, version):
    with Client(address, retries=0) as client:
        for _ in range(1200):
            with contextlib.suppress(XLNetError):
                if client.status() == {version: "AVAILABLE"}:
                    return
            time.sleep(0.1)
    raise AssertionError(f"{address} never served version {version}.")


class Shell(contextlib.ExitStack):
    """Runs the guide's lines, with a free port for each that they use."""

    def __init__(self):
        super().__init__()
        self.addresses = dict(zip((8500, 8501, 8600, 8601), support.free_addresses(4), strict=True))

    def run(self, line):
        words = shlex.split(line, comments=True)
        if words[0] != "xlnet-tf":
            rest = [word.replace("localhost:8501", self.addresses[8501]) for word in words]
            subprocess.run(rest + ["--fail", "--noproxy", "*"] * (words[0] == "curl"), check=True)
        elif words[1] == "serve":
            port = 8600 if "--port=8600" in words else 8500
            ports = [self.addresses[n].rpartition(":")[2] for n in (port, port + 1)]
            server = support.start("serve", export_dir=words[2], port=ports[0], rest_port=ports[1])
            self.callback(server.communicate)
            self.callback(server.terminate)
            wait_for(self.addresses[port], 1)
        else:
            server = self.addresses[8600 if "--server=localhost:8600" in words else 8500]
            assert cli.run(words[1:] + [f"--server={server}"] * (words[1] == "query")) == 0, line
