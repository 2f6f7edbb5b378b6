"""`make wheels`, on stand-ins for the installed packages that have only their names and requirements."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.runs import ROOT

LINES = (ROOT / "offline/image.txt").read_text().splitlines()
IMAGE = {Requirement(line).name: line.partition("==")[2] for line in LINES if not line.startswith("#")}


def lacking(requirements, extras=()):
    """Returns the installed packages that these lead to, without passing through one of the image's."""
    names = set()
    for wanted in map(Requirement, requirements):
        name = canonicalize_name(wanted.name)
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": each}) for each in ("", *extras))
        if applies and name not in IMAGE:
            names |= {name, *lacking(distribution(name).requires or [], wanted.extras)}
    return names


def write_stand_in(folder, name, version, requirements=()):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {line}" for line in requirements]
    with ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")


def test_the_wheels_are_every_dependency_that_the_image_lacks(tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    expected = lacking([*(line for line in declared if not line.startswith(("onnx", "ml-dtypes"))), "trl"])
    # The last is on the image too, but in a version that SOPO excludes.
    assert {"json-stream-rs-tokenizer", "pydantic-core", "deepspeed", "tokenizers"} <= expected
    for name in expected:
        write_stand_in(tmp_path, name, distribution(name).version, distribution(name).requires or [])
    for name, pinned in IMAGE.items():
        write_stand_in(tmp_path, name, pinned or distribution(name).version)
    (tmp_path / "uv.toml").write_text(f"no-index = true\nno-cache = true\nfind-links = ['{tmp_path}']")
    only_those = {"UV_CONFIG_FILE": str(tmp_path / "uv.toml"), "PIP_CONFIG_FILE": os.devnull}
    only_those |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}

    version = f"--python-version=3.{sys.version_info.minor}"
    command = [sys.executable, ROOT / "offline/wheels.py", tmp_path / "out", version]
    subprocess.run(command, env=os.environ | only_those, check=True)
    gathered = [wheel.name.partition("-")[0] for wheel in (tmp_path / "out").iterdir()]
    assert sorted(map(canonicalize_name, gathered)) == sorted(expected)
