"""Gathers the wheels that `sopo selftest` needs on a machine that has only the packages of image.txt.

They are the dependencies in pyproject.toml, TRL, and whatever those need in turn. `make wheels` runs this.
"""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

IMAGE = Path(__file__).with_name("image.txt")
_FOR_ONNX = ("onnx", "ml-dtypes")
PROJECT = Path(__file__).parents[1] / "pyproject.toml"


def requirements() -> list[str]:
    """Returns the project's dependencies and TRL, against which the self-test times a step.

    The packages for ONNX are left out. The self-test exports nothing, and they would double the size.
    """
    project = tomllib.loads(PROJECT.read_text())
    trl = [line for line in project["dependency-groups"]["dev"] if line.startswith("trl==")]
    needed = [line for line in project["project"]["dependencies"] if not line.startswith(_FOR_ONNX)]
    return [*needed, *trl]


def resolve(python_version: str, *options: str | Path) -> list[str]:
    """Returns `name==version` for each package that the requirements lead to."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"]
    command += [f"--python={sys.executable}", f"--python-version={python_version}", *map(str, options)]
    return subprocess.check_output(command, input="\n".join(requirements()), text=True).splitlines()


def lacking(python_version: str) -> list[str]:
    """Returns `name==version` for each package that the image lacks."""
    with TemporaryDirectory() as folder:
        # The versions are chosen first, with the image's packages, since those have requirements too.
        versions = Path(folder, "versions.txt")
        versions.write_text("\n".join(resolve(python_version, "--constraints", IMAGE)))
        return resolve(python_version, "--constraints", versions, "--excludes", IMAGE)


def gather(folder: Path, python_version: str) -> None:
    """Puts a wheel of each lacking package in `folder`."""
    packages = lacking(python_version)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    # DeepSpeed publishes only its source. The wheel that is built from it suits any Python.
    (deepspeed,) = (package for package in packages if package.startswith("deepspeed=="))
    packages.remove(deepspeed)
    subprocess.check_call([*pip, "wheel", "--no-deps", f"--wheel-dir={folder}", deepspeed])
    target = ["--only-binary=:all:", f"--python-version={python_version}"]
    subprocess.check_call([*pip, "download", "--no-deps", f"--dest={folder}", *target, *packages])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python-version", required=True, help="The version of the other machine's Python.")
    arguments = parser.parse_args()
    gather(arguments.folder, arguments.python_version)
    sizes = [wheel.stat().st_size for wheel in arguments.folder.glob("*.whl")]
    print(f"{len(sizes)} wheels, {sum(sizes) / 1e6:.1f} MB, in {arguments.folder}")
