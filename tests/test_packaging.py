import subprocess
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_gets_every_data_file_of_the_packages():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = ["laidline_stream", "codecs/laidline_codecs", "sims/laidline_sims"]
    packages = [init.parent for name in folders for init in (ROOT / name).rglob("__init__.py")]
    patterns = ["*.py", *settings["package-data"]["*"]]
    packed = {file for package in packages for each in patterns for file in package.glob(each)}
    tracked = subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True).split()
    assert tracked and [name for name in tracked if ROOT / name not in packed] == []
