import argparse
import contextlib
import subprocess
import tempfile
from pathlib import Path

from . import commands, cuda, mutants, scale, values, verdicts


def kernels() -> None:
    subprocess.run([Path(__file__).parents[1] / "build/release/benchmarks/kernels"], check=True)


USUAL = {
    "kernels": kernels,
    "values": values.run,
    "diff": commands.diff,
    "check": commands.check,
    "locate": commands.locate,
    "export": commands.export,
    "scale": scale.run,
}
ON_REQUEST = {"verdicts": verdicts.run, "mutants": mutants.run, "cuda": cuda.run}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument(
        "names", nargs="*", choices=[*USUAL, *ON_REQUEST], help="by default, all but verdicts, mutants and cuda"
    )
    for name in parser.parse_args().names or USUAL:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            (USUAL | ON_REQUEST)[name]()
