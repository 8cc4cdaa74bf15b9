"""`./run` installs with uv from wherever pip would."""

import os
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/uv_install.py"


@pytest.fixture
def index(tmp_path):
    """The URL of a folder on loopback. /empty is an index with nothing, and /full has the package `sample`."""
    (tmp_path / "empty").mkdir()
    (tmp_path / "full/sample").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "full/sample/sample-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sample.py", "")
        wheel.writestr("sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1\n")
        wheel.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("sample-1.dist-info/RECORD", "")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("config", "variables"),
    [
        ("index-url = {0}/empty\nquiet = 1\ntimeout = 7.5\n[install]\nindex-url = {0}/full", {}),
        ("index-url = {0}/empty", {"PIP_EXTRA_INDEX_URL": "{0}/empty\n{0}/full"}),
        ("index-url = {0}/empty\nno-index = yes\nfind-links =\n  missing\n  full/sample", {}),
    ],
    ids=["file", "variable", "folder"],
)
def test_packages_come_from_where_pip_is_configured_to_look(index, tmp_path, config, variables):
    (tmp_path / "pip.conf").write_text(f"[global]\n{config.format(index)}\n")
    environment = {name: value.format(index) for name, value in variables.items()}
    environment |= {"PIP_CONFIG_FILE": "pip.conf", "PATH": os.defpath, "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
    # Anything that is not on loopback would go to this proxy, which is only the index and refuses it.
    environment |= {"HTTPS_PROXY": index, "XDG_CONFIG_DIRS": str(tmp_path)}

    command = [sys.executable, SCRIPT, "--target", "installed", "sample"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert (tmp_path / "installed/sample.py").exists(), done.stderr
